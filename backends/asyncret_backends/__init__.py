"""Object stores behind `store.ObjectStore`: S3, the local file system and memory."""
