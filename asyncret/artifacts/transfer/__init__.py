"""Uploading and downloading content-addressed files, of which every kind of artifact consists."""
