apiVersion: v2
name: handoff-workbench
description: The API and the workers, on a PostgreSQL and a Temporal that you have
version: 0.2.0
appVersion: 0.2.0
