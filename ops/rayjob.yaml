# The papers' tables on Kubernetes, with KubeRay 1.6 or later. GPU workers come as jobs wait, and go when idle.
#
#   kubectl create secret generic aerobust --from-env-file=FILE
#   kubectl apply -f ops/rayjob.yaml
#
# FILE sets AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_DEFAULT_REGION, MLFLOW_TRACKING_URI,
# MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and AWS_ENDPOINT_URL for an S3 of your own.
# Replace the image and the bucket. The claim `aerobust-data` holds the data root, which only the head needs.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: aerobust
spec:
  entrypoint: >-
    python -m harness.sweep tables --data-root /data --download --storage s3://your-bucket/runs
    --gpus-per-job 1 --cpus-per-job 4
  backoffLimit: 3 # If the head is lost, a new cluster goes on from the store.
  shutdownAfterJobFinishes: true
  submissionMode: SidecarMode
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token # KubeRay makes the token, and keeps it in a Secret.
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
      template:
        metadata:
          labels: { app: aerobust }
        spec:
          securityContext: { runAsNonRoot: true, fsGroup: 1000 }
          containers:
            - name: head
              image: registry.example.com/aerobust:0.1.0
              envFrom: [{ secretRef: { name: aerobust } }]
              resources:
                limits: { cpu: "4", memory: 16Gi }
              volumeMounts: [{ name: data, mountPath: /data }]
          volumes:
            - name: data
              persistentVolumeClaim: { claimName: aerobust-data }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata:
            labels: { app: aerobust }
          spec:
            securityContext: { runAsNonRoot: true }
            containers:
              - name: worker
                image: registry.example.com/aerobust:0.1.0
                envFrom: [{ secretRef: { name: aerobust } }]
                resources:
                  limits: { cpu: "4", memory: 32Gi, nvidia.com/gpu: "1" }
---
# Ray's metrics port takes no token, so only the cluster's own pods and the operator may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aerobust
spec:
  podSelector:
    matchLabels: { app: aerobust }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: aerobust }
        - namespaceSelector: {}
          podSelector:
            matchLabels: { app.kubernetes.io/name: kuberay-operator }
