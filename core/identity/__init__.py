"""Who takes part in a tenant, and which keys are trusted.

members       identities, roles and the terms of a grant
trust         the trust file
service_keys  the service's signing keys
join_codes    codes that enrol a machine
destinations  where notices are sent
"""
