"""Makes this folder a package, so that its tests can share one engine and end it before other tests start."""
