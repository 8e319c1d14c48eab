"""The exception hierarchy."""

import pickle

import asyncret
from asyncret_backends.errors import AccessDenied


def test_every_exported_exception_derives_from_asyncret_error():
    exports = [getattr(asyncret, name) for name in dir(asyncret)]
    exceptions = [export for export in exports if isinstance(export, type) and issubclass(export, Exception)]
    exceptions = [error for error in exceptions if not issubclass(error, Warning)]
    assert asyncret.JournalConflict in exceptions
    assert [error for error in exceptions if not issubclass(error, asyncret.AsyncretError)] == []


def test_main_exception_classes_do_not_catch_each_other():
    classes = [asyncret.InvalidInput, asyncret.RetentionRefused, asyncret.StoreError, asyncret.JournalError]
    for error_class in classes:
        assert [other for other in classes if issubclass(error_class, other)] == [error_class]
    assert [error_class for error_class in classes if issubclass(error_class, ValueError)] == classes[:1]


def test_store_error_pickled_keeps_class_message_and_code():
    error = pickle.loads(pickle.dumps(AccessDenied("Access denied.", code="AllAccessDisabled")))
    assert type(error) is AccessDenied
    assert str(error) == "Access denied."
    assert error.code == "AllAccessDisabled"
