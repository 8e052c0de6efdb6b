apiVersion: v2
name: infrabench
description: A collector and passive agents that watch the health of GPU nodes.
version: 0.1.0
appVersion: 0.1.0
