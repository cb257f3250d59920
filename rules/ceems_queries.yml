# The series that the queries in CEEMS's server documentation read, from joulebook's counters.
# They need the updater's /metrics scraped too, for the PUE. The books need none of these rules.
groups:
  - name: joulebook_ceems_queries
    # No longer than the exporters' scrape interval, which can be up to a minute.
    interval: 15s
    rules:
      # This outlasts a stop of the updater.
      - record: cluster_id:joulebook_site_pue_ratio:last
        expr: |
          max by (cluster_id, manager_cluster, site) (last_over_time(joulebook_cluster_info[6h]))
          * on (site) group_left () max by (site) (last_over_time(joulebook_site_pue_ratio[6h]))

      # The PUE of the node's cluster, else the one that all clusters have.
      - record: instance:joulebook_pue:ratio
        expr: |
          group without (epoch) (joulebook_node_ledger_timestamp_seconds)
          * on (manager_cluster) group_left ()
          (
            max by (manager_cluster) (cluster_id:joulebook_site_pue_ratio:last{manager_cluster!=""})
            == min by (manager_cluster) (cluster_id:joulebook_site_pue_ratio:last)
          )
          or
          group without (epoch) (joulebook_node_ledger_timestamp_seconds)
          * on () group_left ()
          (max(cluster_id:joulebook_site_pue_ratio:last) == min(cluster_id:joulebook_site_pue_ratio:last))

      # A job's host power on one node in watts, with PUE. A counter's first sample holds all that
      # the job used since the scrape before, which irate cannot see.
      - record: unit:ceems_compute_unit_cpu_energy_usage:sum
        expr: |
          (
            sum without (component, source, epoch, started) (
              irate(joulebook_unit_energy_joules_total{component="host"}[3m])
              and joulebook_unit_energy_joules_total{component="host"}
              or
              joulebook_unit_energy_joules_total{component="host"}
              / ignoring (component, source, manager, uuid, cgrouphostname, started) group_left ()
              (idelta(joulebook_node_ledger_timestamp_seconds[3m]) > 0)
            ) > 0
          )
          * ignoring (manager, uuid, cgrouphostname) group_left () instance:joulebook_pue:ratio

      # A GPU's power in watts, with PUE.
      - record: instance:DCGM_FI_DEV_POWER_USAGE:pue_avg
        expr: |
          sum without (source, epoch) (
            irate(joulebook_gpu_energy_joules_total[3m]) and joulebook_gpu_energy_joules_total
          )
          * ignoring (gpu, gpuuuid) group_left () instance:joulebook_pue:ratio
