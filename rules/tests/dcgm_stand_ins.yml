rule_files: [../dcgm_stand_ins.yml]
evaluation_interval: 15s

tests:
  - name: percentages by GPU, and none for a GPU that reports no utilisation
    interval: 15s
    input_series:
      - series: joulebook_gpu_utilization_ratio{gpuuuid="GPU-a", epoch="1"}
        values: 0.75x4
      - series: joulebook_gpu_memory_used_bytes{gpuuuid="GPU-mig", epoch="1"}
        values: 20x4
      - series: joulebook_gpu_memory_total_bytes{gpuuuid="GPU-mig", epoch="1"}
        values: 80x4
    promql_expr_test:
      - expr: DCGM_FI_DEV_GPU_UTIL
        eval_time: 1m
        exp_samples:
          - labels: DCGM_FI_DEV_GPU_UTIL{gpuuuid="GPU-a"}
            value: 75
      - expr: DCGM_FI_DEV_MEM_COPY_UTIL
        eval_time: 1m
        exp_samples:
          - labels: DCGM_FI_DEV_MEM_COPY_UTIL{gpuuuid="GPU-mig"}
            value: 25
