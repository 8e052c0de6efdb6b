from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Name(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Document(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, json: _Optional[_Iterable[bytes]] = ...) -> None: ...

class AgentMessage(_message.Message):
    __slots__ = ("hello", "results", "telemetry")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    TELEMETRY_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    results: _containers.RepeatedCompositeFieldContainer[Result]
    telemetry: Telemetry
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., telemetry: _Optional[_Union[Telemetry, _Mapping]] = ...) -> None: ...

class Telemetry(_message.Message):
    __slots__ = ("layout", "values", "findings", "clock", "interval")
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    layout: bytes
    values: bytes
    findings: bytes
    clock: float
    interval: float
    def __init__(self, layout: _Optional[bytes] = ..., values: _Optional[bytes] = ..., findings: _Optional[bytes] = ..., clock: _Optional[float] = ..., interval: _Optional[float] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "version", "clock", "boot", "known", "abandoned")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FIELD_NUMBER: _ClassVar[int]
    ABANDONED_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    version: str
    clock: float
    boot: str
    known: _containers.RepeatedScalarFieldContainer[str]
    abandoned: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, protocol: _Optional[int] = ..., version: _Optional[str] = ..., clock: _Optional[float] = ..., boot: _Optional[str] = ..., known: _Optional[_Iterable[str]] = ..., abandoned: _Optional[_Iterable[str]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("task", "sequence", "event")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    task: str
    sequence: int
    event: bytes
    def __init__(self, task: _Optional[str] = ..., sequence: _Optional[int] = ..., event: _Optional[bytes] = ...) -> None: ...

class CollectorMessage(_message.Message):
    __slots__ = ("tasks", "cancel", "committed", "release", "rekey", "dismiss")
    TASKS_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    REKEY_FIELD_NUMBER: _ClassVar[int]
    DISMISS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedScalarFieldContainer[bytes]
    cancel: _containers.RepeatedScalarFieldContainer[str]
    committed: int
    release: bool
    rekey: bool
    dismiss: bool
    def __init__(self, tasks: _Optional[_Iterable[bytes]] = ..., cancel: _Optional[_Iterable[str]] = ..., committed: _Optional[int] = ..., release: bool = ..., rekey: bool = ..., dismiss: bool = ...) -> None: ...
