"""Evidence that can be verified offline, and the checks on it.

bundle, receipt, statement, acknowledgement, checkpoint: what the service signs.
bundle_parts: write a bundle, or compute its digest, one item at a time.
bundle_check, bundle_report, tally: verify a bundle, and say what that proves.
replay, prefixes: the scratch ledger that the check runs on, and its cache.
audit: verify a whole ledger against its log.
"""
