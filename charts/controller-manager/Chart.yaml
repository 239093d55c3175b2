apiVersion: v2
name: controller-manager
description: Volcano's, cloud node, edge pool and NodePool controllers in one small process
type: application
version: 0.1.0
appVersion: 0.1.0
# For matchConditions on webhooks, and the preStop sleep.
kubeVersion: ">=1.30.0-0"
