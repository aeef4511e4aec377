# Needs rules.yml. `critical` means that training data is being lost or spoiled, or soon will be.
groups:
  - name: fifojoin-data
    rules:
      - alert: FifojoinJoinRateFalling
        expr: |
          name:fifojoin_join:ratio_rate5m < 0.8 * avg_over_time(name:fifojoin_join:ratio_rate5m[1d])
          and name:fifojoin_joinable_actions:rate5m > 0.2
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of the actions of {{ $labels.name }} find their request.
          action: >-
            The requests that they miss become false negatives. Look for a release of either logger that
            changed the key, the time or the partitioner, or that drops feature records. `fifojoin check JOB`
            compares the two logs, and `fifojoin explain JOB KEY` shows what became of one request.

      # The second half goes on after silence_limit, when the job no longer holds its clock.
      - alert: FifojoinActionLoggerSilent
        expr: |
          max by (name) (fifojoin_silent_log{side="actions"}) > 0
          or (
            sum by (name) (rate(fifojoin_records_total{side="actions"}[15m])) == 0
            and sum by (name) (fifojoin_lag_records{side="actions"}) == 0
            and sum by (name) (name_side:fifojoin_records:rate5m{side="features"}) > 0
            unless max by (name) (fifojoin_router_lag_records) > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} gets features but no actions."
          action: >-
            Bring the action logger back. The job holds its windows open until silence_limit (1 hour by
            default), and then writes them all as negatives. If the repair will take longer, stop the job or
            raise silence_limit.

      - alert: FifojoinRejectsRising
        expr: |
          (
            name_side_reason:fifojoin_rejects:ratio_rate5m > 0.01
            > 2 * avg_over_time(name_side_reason:fifojoin_rejects:ratio_rate5m[1d])
            or name_side_reason:fifojoin_rejects:ratio_rate5m > 0.25
          )
          and on (name, side) name_side:fifojoin_records:rate5m > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.name }} rejects {{ $value | humanizePercentage }} of its {{ $labels.side }}
            as {{ $labels.reason }}.
          action: >-
            `fifojoin rejects JOB` lists them with their errors. For invalid and too_large, mend the logger or
            the job file, and `fifojoin replay JOB` recovers the examples. For late, raise grace. For
            no_features, look for missing feature records or a changed key.

  - name: fifojoin-service
    rules:
      - alert: FifojoinLagNearRetention
        expr: |
          max by (name, side) (fifojoin_needed_retention_seconds / (fifojoin_topic_retention_seconds > 0)) > 0.7
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.name }} needs {{ $value | humanizePercentage }} of the time for which Kafka keeps its
            {{ $labels.side }}.
          action: >-
            Raise the topic's retention.ms now, as what Kafka deletes is lost. Then, if `fifojoin status JOB`
            shows lag, add workers or mend what they wait for.

      - alert: FifojoinDiskFilling
        expr: |
          max by (name, instance) (
            1 - fifokv_filesystem_free_bytes / fifokv_filesystem_size_bytes > 0.9
            or 1 - fifokv_filesystem_free_bytes / fifokv_filesystem_size_bytes > 0.6
              and predict_linear(fifokv_filesystem_free_bytes[15m], 3600) < 0
            or fifokv_disk_bytes / (fifokv_limit_bytes > 0) > 0.9
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The store of {{ $labels.name }} on {{ $labels.instance }} has used
            {{ $value | humanizePercentage }} of its disk or its max_size.
          action: >-
            When it is full the job stops reading features, and Kafka has to keep them. A silent logger or
            failing commits stop expiry, so mend those first. Otherwise add disk or machines, or raise max_size.

      - alert: FifojoinNoCommits
        expr: max by (name, instance) (fifojoin_uncommitted_seconds > fifojoin_roll_seconds + 120)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.name }} on {{ $labels.instance }} has had work to commit for
            {{ $value | humanizeDuration }}.
          action: >-
            The trainer gets nothing from these partitions. Read the worker's log, and check that the output
            can be reached, has room and takes the job's credentials. A restart loses nothing.

      # A silent action logger counts as a problem too, and has its own alert.
      - alert: FifojoinStalled
        expr: |
          (
            max by (name, instance) (fifojoin_problems)
            > max by (name, instance) (fifojoin_silent_log{side="actions"})
          )
          or (
            sum by (name, instance) (fifojoin_lag_records) > 0
            and sum by (name, instance) (rate(fifojoin_records_total[5m])) == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is waiting for something."
          action: >-
            Its log names the cause, such as Kafka, the output, a full disk or a silent feature logger.
            The job goes on by itself once that is mended.

      - alert: FifojoinRouterStopped
        expr: |
          max by (name) (fifojoin_router_lag_records) > 0
          and sum by (name) (name_side:fifojoin_records:rate5m{side="actions"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The actions of {{ $labels.name }} reach Kafka, but are not routed to the join.
          action: >-
            Windows wait, so no example is wrong, but none is written and the store grows. Read the router's
            log. If the workers run with --no-router, start `fifojoin route JOB`.

      - alert: FifojoinRestarting
        expr: |
          sum by (instance) (increase(fifojoin_process_restarts_total[15m])) > 3
          or sum by (instance) (changes(process_start_time_seconds{job="fifojoin"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The fifojoin processes on {{ $labels.instance }} keep dying.
          action: Read the log from before a restart. If it names no cause, look for the kernel's OOM killer.

      - alert: FifojoinDown
        expr: up{job="fifojoin"} == 0 or absent(up{job="fifojoin"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape {{ or $labels.instance "any fifojoin worker" }}.
          action: >-
            A job that stops names the cause and the way on in the last line of its log. Start it again before
            Kafka deletes what it needs: the other alerts cannot fire while it is down.
