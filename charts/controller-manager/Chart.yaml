apiVersion: v2
name: controller-manager
description: Runs controllers for Volcano, cloud Nodes, edge pools and NodePools in one small process
type: application
version: 0.1.0
appVersion: 0.1.0
# The chart uses matchConditions on webhooks, and the sleep action in a preStop hook.
kubeVersion: ">=1.30.0-0"
