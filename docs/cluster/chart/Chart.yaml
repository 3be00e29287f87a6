apiVersion: v2
name: neap-gateway
description: An IM gateway whose users never notice a deploy
version: 0.1.0
appVersion: 0.1.0
