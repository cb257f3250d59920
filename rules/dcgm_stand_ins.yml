# Stand-ins for the series of dcgm-exporter that CEEMS's queries read, from joulebook's exporter.
# Do not load this file where dcgm-exporter runs: each GPU would be there twice.
groups:
  - name: joulebook_dcgm_stand_ins
    interval: 15s
    rules:
      - record: DCGM_FI_DEV_GPU_UTIL
        expr: 100 * max without (epoch) (joulebook_gpu_utilization_ratio)

      # The share of the GPU's memory that is in use, which is what avg_gpu_mem_usage means.
      # dcgm-exporter's own series of this name is how busy the memory controller is.
      - record: DCGM_FI_DEV_MEM_COPY_UTIL
        expr: |
          100 * max without (epoch) (
            joulebook_gpu_memory_used_bytes / (joulebook_gpu_memory_total_bytes > 0)
          )
