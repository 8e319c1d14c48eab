"""Append logs of runs: on a file, or on any object store."""

from asyncret_journal.file import FileJournal
from asyncret_journal.log import Journal, JournalConflict, JournalEntry, JournalError
from asyncret_journal.objects import ObjectJournal

__all__ = ["FileJournal", "Journal", "JournalConflict", "JournalEntry", "JournalError", "ObjectJournal"]
