# kubectl apply -f cluster/rayservice.yaml, once IMAGE and BUCKET are filled in. See README.md.
# KubeRay creates the ClusterIP service triveni-serve-svc, on port 8000.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: triveni
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: triveni
        import_path: triveni.jobs.serving.ray_serve:build_application
        args:
          model: s3://BUCKET/runs/full
          api_key_file: /etc/triveni/api-key
          allowed_hosts: [triveni-serve-svc, triveni-serve-svc.default.svc.cluster.local]
        deployments:
          - name: triveni
            num_replicas: 2
            ray_actor_options: {num_cpus: 4}  # Also the replica's number of torch threads.
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          <<: &pod
            serviceAccountName: triveni
            volumes:
              - {name: api-key, secret: {secretName: triveni}}
              - {name: token, secret: {secretName: huggingface}}
              - {name: shm, emptyDir: {medium: Memory}}
          containers:
            - resources:
                limits: {cpu: 2, memory: 8Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              <<: &container
                name: ray
                image: IMAGE
                volumeMounts:
                  - {name: api-key, mountPath: /etc/triveni, readOnly: true}
                  - {name: token, mountPath: /etc/huggingface, readOnly: true}
                  - {name: shm, mountPath: /dev/shm}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2  # One pod for each of num_replicas.
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            <<: *pod
            containers:
              - <<: *container
                resources:
                  limits: {cpu: 4, memory: 8Gi, ephemeral-storage: 20Gi}
