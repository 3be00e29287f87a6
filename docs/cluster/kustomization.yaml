apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: neap

resources:
  - kubernetes/gateway.yaml
  - kubernetes/services.yaml
  - kubernetes/ingress.yaml
  - kubernetes/redis.yaml

# A map's name has a hash of its contents, so changed settings replace the pods as a new image does.
configMapGenerator:
  - { name: neap-gateway, files: [neap.toml] }
  - { name: redis, files: [redis.conf] }

images:
  - { name: neap-gateway, newName: registry.example.com/neap-gateway, newTag: 0.1.0 }
