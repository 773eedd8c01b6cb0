# Alerting rules for Prometheus. For rounds of more than 20 minutes, raise the 3600 seconds to three intervals.
groups:
  - name: cora
    rules:
      - alert: CoraStationDown
        expr: absent(cora_round)
        for: 5m
        annotations:
          summary: The station does not answer; run `cora status` on its folder.
      - alert: CoraNoResults
        expr: time() - cora_last_result_timestamp_seconds > 3600
        annotations:
          summary: Every round of {{ $labels.channel }} has been withheld for an hour.
      - alert: CoraAlarm
        expr: cora_alarm == 1
        annotations:
          summary: The last round of {{ $labels.channel }} looks tampered with.
