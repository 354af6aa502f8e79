# The speech pool: deploy/ray.sh serve run deploy/ray.yaml. See docs/pool.md.
proxy_location: Disabled  # the front listens for itself
logging_config: {enable_access_log: false}

applications:
  - name: speech
    import_path: offhook.cluster.pool:application
    route_prefix: null
    args:  # settings of `offhook serve`. Secrets are refused here: the key is OFFHOOK_API_KEY.
      port: 8100
      device: auto  # a quarter of a GPU a replica if the cluster has any; cuda waits for one
      threads: 1  # cores a replica
      max_calls: 512  # requests and sockets in progress at a front
    deployments:
      - name: Voice
        <<: &engine
          max_ongoing_requests: 32
          health_check_period_s: 1
          graceful_shutdown_wait_loop_s: 0.5
          graceful_shutdown_timeout_s: 600  # a replica that is scaled away finishes its requests
          autoscaling_config:
            min_replicas: 2  # so that one can die
            max_replicas: 32
            target_ongoing_requests: 2  # on GPUs, which batch, start from 8
            look_back_period_s: 15
            upscale_delay_s: 2
            downscale_delay_s: 300
      - name: Recogniser
        <<: *engine
      - name: Front
        num_replicas: 1
        max_replicas_per_node: 1
        health_check_period_s: 1
        graceful_shutdown_wait_loop_s: 0
        graceful_shutdown_timeout_s: 30  # for the requests in progress
        ray_actor_options:
          num_cpus: 0
          resources: {"node:__internal_head__": 0.001}  # so that its address is known
