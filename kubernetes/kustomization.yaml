# kubectl apply -k kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - exporter.yaml
  - updater-rbac.yaml
images:
  # Name the image that you built from the Containerfile.
  - name: joulebook-exporter
    newName: registry.example.org/joulebook-exporter
    newTag: 0.2.0
