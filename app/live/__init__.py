"""The three roles as services over MQTT. docs/live.md is the manual."""
