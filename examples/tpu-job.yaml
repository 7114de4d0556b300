# A Job for one TPU VM on GKE, as a team might already have it. docs/backends/kubernetes.md says
# how slurmgate runs it. The image runs as root, and its entrypoint activates conda and then
# runs its arguments.
apiVersion: batch/v1
kind: Job
metadata:
  labels:
    team: vision
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
        cloud.google.com/gke-tpu-topology: 2x2
      containers:
        - name: tests
          image: us-docker.pkg.dev/my-project/ci/torch-xla:1
          args: [pytest, -q, tests/tpu]
          env:
            - {name: PJRT_DEVICE, value: TPU}
          securityContext:
            privileged: true
          resources:
            limits:
              google.com/tpu: 4
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
