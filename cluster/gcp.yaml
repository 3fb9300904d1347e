# ray up cluster/gcp.yaml, once IMAGE, BOOT_IMAGE and PROJECT are filled in. See README.md.
cluster_name: triveni
auth_mode: token
max_workers: 5
idle_timeout_minutes: 10

provider:
  type: gcp
  project_id: PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-8
      <<: &machine
        networkInterfaces:  # A dedicated network, since the default one allows more than SSH.
          - subnetwork: regions/us-central1/subnetworks/triveni
            accessConfigs: [{type: ONE_TO_ONE_NAT}]
        disks:  # The image, a 100 GB shard cache, and Ray's object spilling.
          - boot: true
            autoDelete: true
            initializeParams:
              sourceImage: BOOT_IMAGE
              diskSizeGb: 300
              # Must match availability_zone. The default, pd-standard, is too slow for the cache.
              diskType: zones/us-central1-a/diskTypes/pd-balanced
  gpu:
    min_workers: 0
    max_workers: 1  # At most what host.trainers needs: queued CPU tasks can also launch these.
    resources: {CPU: 12, GPU: 1}
    docker:
      worker_run_options: [--gpus=all]
    node_config:
      <<: *machine
      machineType: a2-highgpu-1g
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
      serviceAccounts: &worker
        - email: triveni-worker@PROJECT.iam.gserviceaccount.com
          scopes: ["https://www.googleapis.com/auth/cloud-platform"]
  cpu:
    min_workers: 1
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *machine
      machineType: n2-standard-16
      serviceAccounts: *worker

# The launcher gives the container a /dev/shm of a third of the machine's memory.
docker:
  image: IMAGE
  container_name: triveni
  run_options: ["--ulimit nofile=65536:65536"]

file_mounts:
  /etc/huggingface/token: ~/.cache/huggingface/token

# The image has all dependencies. If omitted, these default to commands that install packages.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
  - >-
    nohup setsid --fork python /opt/triveni/cluster/spot.py gcp http://metadata.google.internal
    $RAY_HEAD_IP:6379 </dev/null >/tmp/spot.log 2>&1
