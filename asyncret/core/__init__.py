"""Value types and utilities that every layer uses. Imports no other layer."""
