"""Notifying other systems: signed webhooks, MQTT and Apprise, from a durable outbox."""
