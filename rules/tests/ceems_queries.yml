rule_files: [../ceems_queries.yml]
evaluation_interval: 15s

tests:
  - name: a job's power adds up to its counter, from its first sample to its last
    interval: 15s
    input_series:
      - series: joulebook_cluster_info{cluster_id="c", site="c", manager_cluster="alpha"}
        values: 1 stale
      - series: joulebook_site_pue_ratio{site="c"}
        values: 1.5 stale
      - series: joulebook_node_ledger_timestamp_seconds{instance="n1", manager_cluster="alpha", epoch="1"}
        values: 0+15x10
      # 200 W, for 5 s, two whole intervals and 10 s. Its final value stays on offer.
      - series: joulebook_unit_energy_joules_total{instance="n1", manager_cluster="alpha", epoch="1", uuid="7", started="25", component="host", source="rapl"}
        values: _ _ 1000 4000 7000 9000x5
      - series: joulebook_unit_energy_joules_total{instance="n1", manager_cluster="alpha", epoch="1", uuid="7", started="25", component="gpu", source="nvml"}
        values: _ _ 1000+1000x8
    promql_expr_test:
      - expr: unit:ceems_compute_unit_cpu_energy_usage:sum
        eval_time: 1m
        exp_samples:
          - labels: unit:ceems_compute_unit_cpu_energy_usage:sum{instance="n1", manager_cluster="alpha", uuid="7"}
            value: 300
      - expr: round(15 * sum(sum_over_time(unit:ceems_compute_unit_cpu_energy_usage:sum[5m])))
        eval_time: 2m30s
        exp_samples:
          - value: 13500
      - expr: unit:ceems_compute_unit_cpu_energy_usage:sum
        eval_time: 1m45s
        exp_samples: []

  - name: a node that is not scraped has no power, and does not come back with a spike
    interval: 15s
    input_series:
      - series: joulebook_cluster_info{cluster_id="c", site="c"}
        values: 1x30
      - series: joulebook_site_pue_ratio{site="c"}
        values: 1x30
      - series: joulebook_node_ledger_timestamp_seconds{instance="n1", epoch="1"}
        values: 0 15 stale _x20 345 360
      - series: joulebook_unit_energy_joules_total{instance="n1", epoch="1", uuid="7", started="1", component="host", source="rapl"}
        values: 0 1500 stale _x20 34500 36000
    promql_expr_test:
      - expr: sum(sum_over_time(unit:ceems_compute_unit_cpu_energy_usage:sum[10m]))
        eval_time: 6m
        exp_samples:
          - value: 200

  - name: each cluster has its own PUE, and a node of no known cluster has none
    interval: 15s
    input_series:
      - series: joulebook_cluster_info{cluster_id="a", site="a", manager_cluster="alpha"}
        values: 1x4
      - series: joulebook_site_pue_ratio{site="a"}
        values: 1.5x4
      - series: joulebook_cluster_info{cluster_id="b", site="b", manager_cluster="beta"}
        values: 1x4
      - series: joulebook_site_pue_ratio{site="b"}
        values: 2x4
      - series: joulebook_cluster_info{cluster_id="nameless", site="b"}
        values: 1x4
      - series: joulebook_node_ledger_timestamp_seconds{instance="n1", manager_cluster="alpha", epoch="1"}
        values: 0+15x4
      - series: joulebook_node_ledger_timestamp_seconds{instance="n2", manager_cluster="beta", epoch="1"}
        values: 0+15x4
      - series: joulebook_node_ledger_timestamp_seconds{instance="n3", epoch="1"}
        values: 0+15x4
      - series: joulebook_gpu_energy_joules_total{instance="n2", manager_cluster="beta", epoch="1", gpu="0", gpuuuid="GPU-a", source="nvml"}
        values: 0+4500x4
    promql_expr_test:
      - expr: instance:joulebook_pue:ratio
        eval_time: 1m
        exp_samples:
          - labels: instance:joulebook_pue:ratio{instance="n1", manager_cluster="alpha"}
            value: 1.5
          - labels: instance:joulebook_pue:ratio{instance="n2", manager_cluster="beta"}
            value: 2
      - expr: instance:DCGM_FI_DEV_POWER_USAGE:pue_avg
        eval_time: 1m
        exp_samples:
          - labels: instance:DCGM_FI_DEV_POWER_USAGE:pue_avg{instance="n2", manager_cluster="beta", gpu="0", gpuuuid="GPU-a"}
            value: 600

  - name: where all clusters have one PUE, it is every node's
    interval: 15s
    input_series:
      - series: joulebook_cluster_info{cluster_id="a", site="a", manager_cluster="alpha"}
        values: 1x4
      - series: joulebook_site_pue_ratio{site="a"}
        values: 1.5x4
      - series: joulebook_node_ledger_timestamp_seconds{instance="n3", epoch="1"}
        values: 0+15x4
    promql_expr_test:
      - expr: instance:joulebook_pue:ratio
        eval_time: 1m
        exp_samples:
          - labels: instance:joulebook_pue:ratio{instance="n3"}
            value: 1.5
