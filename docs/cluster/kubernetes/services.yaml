apiVersion: v1
kind: Service
metadata:
  name: neap-gateway
spec:
  selector: { app.kubernetes.io/name: neap-gateway }
  ports:
    - { name: clients, port: 8000, targetPort: clients }
---
# Apart from the clients' service, so that exposing that one does not expose the API.
apiVersion: v1
kind: Service
metadata:
  name: neap-gateway-api
spec:
  selector: { app.kubernetes.io/name: neap-gateway }
  ports:
    - { name: api, port: 9000, targetPort: api }
---
# Names each pod, also while it drains, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: neap-gateway-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: neap-gateway }
  ports:
    - { name: api, port: 9000, targetPort: api }
