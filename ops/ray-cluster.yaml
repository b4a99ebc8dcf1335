# Spot GPUs on AWS, with Ray's cluster launcher. Replace the image, the AMI (one with Docker and NVIDIA's driver and
# container toolkit), and the instance profiles, which give access to the bucket so that no key is needed.
#
#   ray get-auth-token --generate
#   ray up ops/ray-cluster.yaml
#   ray exec ops/ray-cluster.yaml --tmux 'python -m harness.sweep tables --address auto --download
#       --storage s3://your-bucket/runs --gpus-per-job 1 --cpus-per-job 4'
#
# The launcher's security group admits SSH, by key, and nothing else from outside.
cluster_name: aerobust
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: registry.example.com/aerobust:0.1.0
  container_name: aerobust

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 }
    node_config:
      InstanceType: m6i.xlarge
      ImageId: ami-replace-me
      IamInstanceProfile: { Name: aerobust-head } # It also starts the workers.
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 300, VolumeType: gp3 } }]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: { CPU: 4, GPU: 1 }
    node_config:
      InstanceType: g6e.xlarge
      ImageId: ami-replace-me
      IamInstanceProfile: { Name: aerobust-worker }
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, VolumeType: gp3 } }]

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

# The image has everything. By default the launcher would install another Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
