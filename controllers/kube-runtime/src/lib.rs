//! Runs ordinary kube-runtime reconcilers in controller-manager.
