# promtool test rules tests.yml
# Each check lists every alert that fires at that time. A series has one value a minute.
rule_files: [rules.yml, alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy job has its rates and no alert
    interval: 1m
    input_series:
      - &up {series: 'up{job="fifojoin", instance="a"}', values: 1+0x150}
      - &features {series: 'fifojoin_records_total{name="ctr", instance="a", side="features"}', values: 0+6000x150}
      - &actions {series: 'fifojoin_records_total{name="ctr", instance="a", side="actions"}', values: 0+600x150}
      - {series: 'fifojoin_outcomes_total{name="ctr", side="actions", outcome="ignored"}', values: 0+120x150}
      - {series: 'fifojoin_outcomes_total{name="ctr", side="actions", outcome="joined"}', values: 0+360x150}
      - {series: 'fifojoin_rejects_total{name="ctr", side="actions", reason="no_features"}', values: 0+120x150}
      - {series: 'fifojoin_examples_total{name="ctr", kind="positive"}', values: 0+480x150}
      - {series: 'fifojoin_examples_total{name="ctr", kind="negative"}', values: 0+720x150}
      - {series: 'fifojoin_examples_total{name="ctr", kind="correction"}', values: 0+60x150}
      - {series: 'fifojoin_subjects_left_out_total{name="ctr", reason="sampled_out"}', values: 0+2640x150}
      - {series: 'fifojoin_positives_total{name="ctr", label="click"}', values: 0+240x150}
    promql_expr_test:
      - {eval_time: 1h, expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', exp_samples: []}
      - eval_time: 1h
        expr: round(100 * name:fifojoin_join:ratio_rate5m)
        exp_samples: [{labels: '{name="ctr"}', value: 75}]
      - eval_time: 1h
        expr: round(10000 * name_label:fifojoin_positives:ratio_rate5m)
        exp_samples: [{labels: '{name="ctr", label="click"}', value: 625}]

  - name: the join rate falls, after a night with no traffic
    interval: 1m
    input_series:
      - *up
      - {series: 'fifojoin_records_total{name="ctr", side="actions"}', values: 0+0x29 0+600x120}
      - {series: 'fifojoin_outcomes_total{name="ctr", side="actions", outcome="ignored"}', values: 0+0x150}
      - {series: 'fifojoin_outcomes_total{name="ctr", side="actions", outcome="joined"}', values: 0+0x29 0+600x89 54000+240x30}
    promql_expr_test:
      - {eval_time: 2h, expr: *firing, exp_samples: []}
      - {eval_time: 2h25m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinJoinRateFalling"}', value: 1}]}

  - name: the action logger is silent, until the job gives up and beyond
    interval: 1m
    input_series:
      - *up
      - *features
      - {series: 'fifojoin_records_total{name="ctr", instance="a", side="actions"}', values: 0+600x9 6000+0x89 6000+600x50}
      - {series: 'fifojoin_lag_records{name="ctr", instance="a", side="actions"}', values: 0+0x150}
      - {series: 'fifojoin_silent_log{name="ctr", instance="a", side="actions"}', values: 0+0x10 1+0x59 0+0x80}
      - {series: 'fifojoin_problems{name="ctr", instance="a"}', values: 0+0x10 1+0x59 0+0x80}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - {eval_time: 17m, expr: *firing, exp_samples: &silent [{labels: '{alertname="FifojoinActionLoggerSilent"}', value: 1}]}
      - {eval_time: 90m, expr: *firing, exp_samples: *silent}
      - {eval_time: 103m, expr: *firing, exp_samples: []}

  - name: both logs stop, which is no fault
    interval: 1m
    input_series:
      - *up
      - {series: 'fifojoin_records_total{name="ctr", instance="a", side="features"}', values: 0+6000x9 60000+0x50}
      - {series: 'fifojoin_records_total{name="ctr", instance="a", side="actions"}', values: 0+600x9 6000+0x50}
      - {series: 'fifojoin_lag_records{name="ctr", instance="a", side="actions"}', values: 0+0x60}
    promql_expr_test:
      - {eval_time: 45m, expr: *firing, exp_samples: []}

  - name: rejects rise on one side, and were always high on the other
    interval: 1m
    input_series:
      - *up
      - *features
      - *actions
      - {series: 'fifojoin_rejects_total{name="ctr", side="features", reason="invalid"}', values: 0+6x119 720+300x30}
      - {series: 'fifojoin_rejects_total{name="ctr", side="actions", reason="no_features"}', values: 0+300x150}
    promql_expr_test:
      - {eval_time: 2h, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinRejectsRising"}', value: 1}]}
      - {eval_time: 2h20m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinRejectsRising"}', value: 2}]}

  - name: lag nears the retention of the topic that has one
    interval: 1m
    input_series:
      - *up
      - {series: 'fifojoin_needed_retention_seconds{name="ctr", side="features"}', values: 900+60x60}
      - {series: 'fifojoin_needed_retention_seconds{name="ctr", side="actions"}', values: 900+60x60}
      - {series: 'fifojoin_topic_retention_seconds{name="ctr", side="features"}', values: 3600+0x60}
      - {series: 'fifojoin_topic_retention_seconds{name="ctr", side="actions"}', values: Inf+0x60}
    promql_expr_test:
      - {eval_time: 25m, expr: *firing, exp_samples: []}
      - {eval_time: 35m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinLagNearRetention"}', value: 1}]}

  - name: disks fill, in three ways
    interval: 1m
    input_series:
      - *up
      - {series: 'fifokv_filesystem_size_bytes{name="ctr", instance="steady"}', values: 1000+0x60}
      - {series: 'fifokv_filesystem_free_bytes{name="ctr", instance="steady"}', values: 200+0x60}
      - {series: 'fifokv_disk_bytes{name="ctr", instance="steady"}', values: 800+0x60}
      - {series: 'fifokv_limit_bytes{name="ctr", instance="steady"}', values: Inf+0x60}
      - {series: 'fifokv_filesystem_size_bytes{name="ctr", instance="full"}', values: 1000+0x60}
      - {series: 'fifokv_filesystem_free_bytes{name="ctr", instance="full"}', values: 50+0x60}
      - {series: 'fifokv_filesystem_size_bytes{name="ctr", instance="growing"}', values: 1000+0x60}
      - {series: 'fifokv_filesystem_free_bytes{name="ctr", instance="growing"}', values: 600-10x60}
      - {series: 'fifokv_disk_bytes{name="ctr", instance="limited"}', values: 500+10x60}
      - {series: 'fifokv_limit_bytes{name="ctr", instance="limited"}', values: 1000+0x60}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinDiskFilling"}', value: 1}]}
      - {eval_time: 30m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinDiskFilling"}', value: 2}]}
      - {eval_time: 48m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinDiskFilling"}', value: 3}]}

  - name: commits stop in one job, and another only has a long roll
    interval: 1m
    input_series:
      - *up
      - {series: 'fifojoin_uncommitted_seconds{name="ctr", instance="a"}', values: 0+60x30}
      - {series: 'fifojoin_roll_seconds{name="ctr", instance="a"}', values: 60+0x30}
      - {series: 'fifojoin_uncommitted_seconds{name="hourly", instance="b"}', values: 0+60x30}
      - {series: 'fifojoin_roll_seconds{name="hourly", instance="b"}', values: 3600+0x30}
    promql_expr_test:
      - {eval_time: 3m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinNoCommits"}', value: 1}]}

  - name: one machine waits, and one does not read
    interval: 1m
    input_series:
      - *up
      - {series: 'fifojoin_problems{name="ctr", instance="a"}', values: 1+0x30}
      - {series: 'fifojoin_silent_log{name="ctr", instance="a", side="actions"}', values: 0+0x30}
      - {series: 'fifojoin_lag_records{name="ctr", instance="b", side="features"}', values: 100+100x30}
      - {series: 'fifojoin_records_total{name="ctr", instance="b", side="features"}', values: 500+0x30}
    promql_expr_test:
      - {eval_time: 3m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinStalled"}', value: 2}]}

  - name: the router stops, and the action logger is not blamed
    interval: 1m
    input_series:
      - *up
      - *features
      - {series: 'fifojoin_records_total{name="ctr", instance="a", side="actions"}', values: 0+600x9 6000+0x50}
      - {series: 'fifojoin_lag_records{name="ctr", instance="a", side="actions"}', values: 0+0x60}
      - {series: 'fifojoin_router_lag_records{name="ctr", instance="a"}', values: 5+0x10 600+600x50}
    promql_expr_test:
      - {eval_time: 12m, expr: *firing, exp_samples: []}
      - {eval_time: 45m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinRouterStopped"}', value: 1}]}

  - name: workers keep dying on one machine, and the whole command on another
    interval: 1m
    input_series:
      - *up
      - {series: 'fifojoin_process_restarts_total{name="ctr", instance="a"}', values: 0+0x9 1+0x19 2+1x15}
      - {series: 'process_start_time_seconds{job="fifojoin", instance="b"}', values: 0+0x9 600+0x19 1800+60x15}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 40m, expr: *firing, exp_samples: [{labels: '{alertname="FifojoinRestarting"}', value: 2}]}

  - name: the job goes down, and then its target goes too
    interval: 1m
    input_series:
      - {series: 'up{job="fifojoin", instance="a"}', values: 1+0x9 0+0x9 stale}
    promql_expr_test:
      - {eval_time: 12m, expr: *firing, exp_samples: []}
      - {eval_time: 17m, expr: *firing, exp_samples: &down [{labels: '{alertname="FifojoinDown"}', value: 1}]}
      - {eval_time: 30m, expr: *firing, exp_samples: *down}
