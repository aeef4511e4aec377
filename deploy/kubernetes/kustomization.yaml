apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml]
images:
  - name: fifojoin
    newName: registry.example.com/fifojoin # where you pushed the image
    newTag: 0.1.0
# The ConfigMap's name holds a hash of the file, so an edit restarts the pods.
configMapGenerator:
  - name: fifojoin-job
    files: [job.toml]
