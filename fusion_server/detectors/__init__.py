"""The detector interfaces and calibration. Each detector has a folder."""
