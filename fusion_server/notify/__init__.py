"""Notifying other systems: signed webhooks and MQTT, from a durable outbox."""
