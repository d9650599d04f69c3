# Prometheus alert rules for catd. They expect a scrape job named catd.
groups:
  - name: catd
    rules:
      - alert: CatdDown
        expr: up{job="catd"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: CatdRequestsFail
        expr: increase(catd_requests_total{outcome="failed"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests fail on {{ $labels.instance }}; its log has the reason"

      - alert: CatdRefusesWork
        expr: >
          sum without (outcome) (rate(catd_requests_total{outcome="busy"}[5m]))
          / sum without (outcome) (rate(catd_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses over 5% of requests; add a replica"

      - alert: CatdCutsReplies
        expr: >
          sum without (outcome) (rate(catd_requests_total{outcome="deadline"}[5m]))
          / sum without (outcome) (rate(catd_requests_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Deadlines cut over 20% of replies on {{ $labels.instance }}"

      - alert: CatdRepliesLate
        expr: histogram_quantile(0.99, rate(catd_overshoot_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sends over 1% of replies 50 ms or more past the deadline"

      - alert: CatdMispredicts
        expr: histogram_quantile(0.5, rate(catd_prediction_error_ratio_bucket[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Predictions on {{ $labels.instance }} are over 25% off; are its cores shared?"

      - alert: CatdCacheFull
        expr: avg_over_time(catd_cache_used_bytes[10m]) / catd_cache_capacity_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Running requests fill the KV cache of {{ $labels.instance }}; raise 'memory'"
