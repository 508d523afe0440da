"""Files: on this machine, in S3, or behind SFTP."""
