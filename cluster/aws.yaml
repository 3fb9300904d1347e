# ray up cluster/aws.yaml, once IMAGE and BOOT_IMAGE are filled in. See README.md.
cluster_name: triveni
auth_mode: token
max_workers: 5
idle_timeout_minutes: 10

# Ray's security group allows only SSH and traffic between the cluster's nodes.
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: triveni-head}
      <<: &machine
        ImageId: BOOT_IMAGE
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:  # The image, a 100 GB shard cache, and Ray's object spilling.
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 1  # At most what host.trainers needs: queued CPU tasks can also launch these.
    resources: {CPU: 16, GPU: 1}
    docker:
      worker_run_options: [--gpus=all]
    node_config:
      <<: *machine
      InstanceType: g6e.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: triveni-worker}
  cpu:
    min_workers: 1
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *machine
      InstanceType: m6i.4xlarge
      IamInstanceProfile: {Name: triveni-worker}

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
    nohup setsid --fork python /opt/triveni/cluster/spot.py aws http://169.254.169.254
    $RAY_HEAD_IP:6379 </dev/null >/tmp/spot.log 2>&1
