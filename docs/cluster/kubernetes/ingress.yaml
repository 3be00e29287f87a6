# The cluster's default controller ends TLS. Its idle timeout must be above clients.ping_interval.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: neap-gateway
spec:
  tls:
    - { hosts: [chat.example.com], secretName: neap-tls }
  rules:
    - host: chat.example.com
      http:
        paths:
          - path: /connection/websocket
            pathType: Exact
            backend:
              service: { name: neap-gateway, port: { name: clients } }
