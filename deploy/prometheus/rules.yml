# A job's rates, over all its machines. With no traffic a ratio is absent: a NaN would spoil a day's average.
groups:
  - name: fifojoin-rates
    rules:
      - record: name_side:fifojoin_records:rate5m
        expr: sum by (name, side) (rate(fifojoin_records_total[5m]))

      # The actions that should find a request.
      - record: name:fifojoin_joinable_actions:rate5m
        expr: |
          sum by (name) (name_side:fifojoin_records:rate5m{side="actions"})
          - sum by (name) (rate(fifojoin_outcomes_total{side="actions", outcome=~"ignored|repeat"}[5m]))

      # Of the actions read, not of those that have an outcome: a miss is known only after the whole TTL.
      - record: name:fifojoin_join:ratio_rate5m
        expr: |
          clamp_max(
            sum by (name) (rate(fifojoin_outcomes_total{side="actions", outcome="joined"}[5m]))
            / (name:fifojoin_joinable_actions:rate5m > 0.001),
            1
          )

      # The negatives that sampling left out count too, so negative_rate does not change it.
      - record: name_label:fifojoin_positives:ratio_rate5m
        expr: |
          sum by (name, label) (rate(fifojoin_positives_total[5m]))
          / on (name) group_left () (
            sum by (name) (rate(fifojoin_examples_total{kind=~"positive|negative"}[5m]))
            + sum by (name) (rate(fifojoin_subjects_left_out_total{reason="sampled_out"}[5m]))
            > 0
          )

      - record: name_side_reason:fifojoin_rejects:ratio_rate5m
        expr: |
          clamp_max(
            sum by (name, side, reason) (rate(fifojoin_rejects_total[5m]))
            / on (name, side) group_left () (name_side:fifojoin_records:rate5m > 0),
            1
          )
