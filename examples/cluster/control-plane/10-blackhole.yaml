# Traffic for unused service addresses must not follow the default route.
apiVersion: v1alpha1
kind: BlackholeRouteConfig
name: 203.0.113.0/24
