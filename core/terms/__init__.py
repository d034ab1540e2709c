"""The terms package."""
