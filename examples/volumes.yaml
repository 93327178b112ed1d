# A new volume at /var/mnt/data, and a filesystem that already exists at /var/mnt/archive.
apiVersion: v1alpha1
kind: UserVolumeConfig
name: data
provisioning:
  diskSelector:
    match: disk.transport == "nvme" && !system_disk && disk.size >= 500u * GB
  minSize: 100GiB
  maxSize: 80%
filesystem:
  type: xfs
---
apiVersion: v1alpha1
kind: ExistingVolumeConfig
name: archive
discovery:
  volumeSelector:
    match: volume.label == "archive"
mount:
  readOnly: true
