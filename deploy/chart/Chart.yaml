apiVersion: v2
name: handoff-workbench
description: The API and the workers, on a PostgreSQL and a Temporal that you have
version: 0.1.0
appVersion: 0.1.0
