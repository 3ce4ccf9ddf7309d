"""What a paste shows besides the status: kubectl's output about pods, and the autoscaler's errors.

A word such as ImagePullBackOff counts only where kubectl would print it, and not in people's talk.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from typing import NamedTuple

from fakecluster.formats.pasted_text import on_one_line, squeezed, wrappable
from fakecluster.record.pasted import PastedPod, PodStage

_MAX_MESSAGE_LENGTH = 400
_MAX_TRACEBACK_LENGTH = 20_000
_TERMINAL_WIDTHS = range(30, 300)
_GAP = r"\s{1,200}"
_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"

# By a pod's STATUS, or by the reason for which one of its containers waits.
_STAGES = {
    "Pending": PodStage.PENDING,
    "SchedulingGated": PodStage.UNSCHEDULABLE,
    **dict.fromkeys(("ContainerCreating", "PodInitializing", "Running"), PodStage.STARTING),
    **dict.fromkeys(("Completed", "Terminating"), PodStage.GONE),
    **dict.fromkeys(
        ("ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName"),
        PodStage.NO_IMAGE,
    ),
    **dict.fromkeys(
        (
            "CrashLoopBackOff",
            "CreateContainerConfigError",
            "CreateContainerError",
            "RunContainerError",
        ),
        PodStage.FAILING,
    ),
}
_STUCK = (PodStage.NO_IMAGE, PodStage.FAILING)
# By an event's reason. "Failed" and "BackOff" are told apart by their messages.
_EVENT_STAGES = {
    "FailedScheduling": PodStage.UNSCHEDULABLE,
    **dict.fromkeys(
        ("Failed", "BackOff", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"),
        PodStage.FAILING,
    ),
}
# The events that end a stage.
_RECOVERIES = {
    "Scheduled": (PodStage.PENDING, PodStage.UNSCHEDULABLE),
    "Pulled": (PodStage.PENDING, PodStage.UNSCHEDULABLE, PodStage.NO_IMAGE),
}
# The events with which a node autoscaler says that it has asked for a machine.
_SCALE_UPS = ("TriggeredScaleUp", "Nominated")
_AGE = r"(?:\d{1,9}[ydhms]){1,3}"
_WAITING_REASONS = wrappable(*(word for word, stage in _STAGES.items() if stage in _STUCK))
_SIGN = re.compile(
    # A row of `kubectl get pods`.
    rf"(?<![\w.-])(?P<row>{_NAME}){_GAP}(?P<ready>\d\d?)/(?P<all>\d\d?){_GAP}"
    rf"(?P<status>(?:Init:)?(?:{_WAITING_REASONS}|[A-Z][A-Za-z:]{{3,40}}|\d/\d))(?!\S)"
    rf"(?:{_GAP}\d{{1,9}}(?: \({_AGE} ago\))?{_GAP}(?P<age>{_AGE})\b)?"
    # `kubectl describe pod`, and a pod as YAML.
    rf"|\b[Nn]ame:{_GAP}(?P<described>{_NAME}){_GAP}[Nn]amespace:"
    rf"|\bdescribe {{1,9}}(?:-n \S{{1,63}} )?pods?[ /](?:-n \S{{1,63}} )?(?P<asked>{_NAME})"
    rf"|\bray\.io/group(?:=|: )(?P<group>[\w.-]{{1,63}})"
    rf"|\b[Rr]eason:{_GAP}(?P<waits>{_WAITING_REASONS}|OOMKilled)"
    rf"|\bReady{_GAP}(?P<is_ready>True){_GAP}ContainersReady"
    # An event, with its pod as in `kubectl get events`, or its age and source as in `describe`.
    rf"|\b(?:(?P<seen>{_AGE}) {{1,40}})?(?:Warning|Normal){_GAP}"
    rf"(?P<event>{wrappable(*_EVENT_STAGES, *_RECOVERIES, *_SCALE_UPS)}){_GAP}"
    rf"(?:pod/(?P<object>{_NAME}){_GAP}|(?P<ago>{_AGE}|<\w{{7}}>)(?:{_GAP}\(x[^()]{{1,40}}\))?{_GAP}"
    rf"(?:[\w./-]{{1,80}}(?:, \S{{1,200}})?{_GAP})?)?"
    # Messages that are plain wherever they stand, as in the operator's log.
    rf"""|\bpods{_GAP}\\?"(?P<refused>{_NAME})\\?"{_GAP}{wrappable("is forbidden:")}{_GAP}"""
    rf"(?!User.{{0,200}}cannot (?!create))"
    rf"|(?P<quota>(?={wrappable('exceeded quota:')}))"
    rf"|\b(?=0/\d{{1,6}}{_GAP}{wrappable('nodes are available')})"
)
_MESSAGE_END = re.compile(
    rf"\s{_NAME}{_GAP}\d\d?/\d\d?{_GAP}[A-Z]|\n\d{{4}}-\d\d-|"
    rf"\spreemption:|\s(?:{_AGE}{_GAP})?(?:Warning|Normal){_GAP}[A-Z]|```|====|\"\}}|\",\s?\""
    r"|\.\s{0,9}\n|\n\s{0,40}(?:\n|[$#]|[A-Za-z]{1,30}:\s|[A-Z][A-Za-z]{0,30}\s)"
)
_NEW_LINE = re.compile(rf"====|```|\$ |Traceback|\d{{4}}-\d\d-|{_AGE} +(?:Warning|Normal) ")
_SECONDS = {"y": 365 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}

_EXITED = wrappable("The autoscaler failed with the following error", "Error in monitor loop")
# The autoscaler's loop runs in these files. Others of its files also serve `ray up` and drivers.
_IN_THE_LOOP = re.compile(
    rf"{_EXITED}|Monitor: Execution exception|ray/autoscaler/(?:_private|v2)/(?:[\w/]{{0,80}}/)?"
    r'(?:kuberay/\w{1,40}|monitor|autoscaler|reconciler|\w{0,40}scheduler)\.py"'
)
_EXCEPTION = re.compile(
    r"(?<![\w.])(?<!raise )(?<!except )(?:[\w.]{0,200}(?:Error|Exception|Timeout)(?::|$)"
    r"|Terminated with signal)",
    re.MULTILINE,
)
_API_REFUSAL = re.compile(
    rf"\b40[13]{_GAP}Client{_GAP}Error:{_GAP}(?:Forbidden|Unauthorized)\b"
    rf"(?:{_GAP}for{_GAP}url:{_GAP}\S{{0,200}}(?:kubernetes|/namespaces/)\S{{0,200}}|(?!{_GAP}for))"
    rf'|\b(?:rayclusters\.ray\.io|pods)(?: \\?"{_NAME}\\?")? is forbidden: '
    rf'User \\?"system:serviceaccount:\S{{1,200}} cannot (?:get|list|patch)'
)


class AutoscalerError(NamedTuple):
    text: str
    offset: int
    has_exited: bool


def without_cuts(text: str) -> str:
    """The text with the lines joined that a terminal has cut at its width, if that has happened.

    It shows as several lines of the greatest width, and fewer that fall just short of it.
    """
    # A status's title and rules are equally wide, so they count only if they are cut themselves.
    widths = Counter(map(len, re.sub(r"(?m)^.*[-=]{3}$(?!\n[-=])", "", text).split("\n")))
    width = max(widths)
    nearly = sum(widths[each] for each in range(width - 8, width - 1))
    if width not in _TERMINAL_WIDTHS or widths[width] < max(2, nearly):
        return text

    def joined(line: re.Match[str]) -> str:
        row = _SIGN.match(line[1])
        is_of_a_table = (row and row["age"]) or re.match(r"NAME +READY.* AGE", line[1])
        return line[0] if is_of_a_table or _NEW_LINE.match(text, line.end()) else line[1]

    return re.sub(rf"(?m)^(.{{{width}}})\n", joined, text)


def read_autoscaler_error(text: str) -> AutoscalerError | None:
    """The last exception of the autoscaler's loop, or the last time that Kubernetes refused it."""
    frame, refusal = _last(_IN_THE_LOOP, text), _last(_API_REFUSAL, text)
    found = frame and _EXCEPTION.search(text, frame.end(), frame.end() + _MAX_TRACEBACK_LENGTH)
    if refusal and not (found and refusal.start() < found.start() + _MAX_MESSAGE_LENGTH):
        found = refusal
    if not (last := found or frame):
        return None
    at = last.start()
    has_exited = bool(re.search(_EXITED, text[max(0, at - _MAX_TRACEBACK_LENGTH) : last.end()]))
    if not found:
        return AutoscalerError("an error that the paste does not show", at, has_exited)
    # The error is one line, unless that was wrapped within the words of a refusal.
    end = refusal.end() if refusal and refusal.start() >= at else found.end()
    line = text[at:end] + text[end : end + _MAX_MESSAGE_LENGTH].partition("\n")[0]
    return AutoscalerError(on_one_line(line.partition("====")[0]), at, has_exited)


def _last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next(iter(deque(pattern.finditer(text), maxlen=1)), None)


def read_pods(text: str) -> list[PastedPod]:
    """Each pod that the text speaks of, as it was last seen. One of them may have no name."""
    pods: dict[str, PastedPod] = {}
    rows: dict[str, re.Match[str]] = {}
    described, read_to = "", 0
    for sign in _SIGN.finditer(text):
        if sign.start() < read_to:
            continue
        if sign["row"]:
            rows[sign["row"]] = sign
            continue
        if name := sign["described"] or sign["asked"]:
            described = name
            continue
        message, length = _message(text, sign.end())
        before = squeezed(text[max(0, sign.start() - 20) : sign.start()])
        if before.endswith("preemption:"):  # the scheduler repeats itself about evicting others
            continue
        name = sign["object"] or sign["refused"] or described
        name = "" if sign["quota"] is not None else name  # it is then a cluster that is described
        pod = pods.setdefault(name, PastedPod(name))
        if sign["group"]:
            pod.group = sign["group"]
        elif sign["is_ready"]:
            pod.stage = PodStage.READY
        elif pod.stage == PodStage.READY:  # a pod keeps the events of its start
            continue
        elif sign["waits"]:
            _set_reason(pod, squeezed(sign["waits"]))
        else:
            _add_message(pod, sign, message)
            read_to = sign.end() + length
    for name, row in rows.items():
        _add_row(pods.setdefault(name, PastedPod(name)), row)
    return [pod for pod in pods.values() if pod.stage]


def _message(text: str, start: int) -> tuple[str, int]:
    """The message that begins here, without the next row or talk, and its length in the text."""
    piece = text[start : start + _MAX_MESSAGE_LENGTH]
    end = _MESSAGE_END.search(piece)
    length = end.start() if end else len(piece)
    return on_one_line(piece[:length]).rstrip(".'"), length


def _set_reason(pod: PastedPod, reason: str) -> None:
    if reason == "OOMKilled":  # this is how its last container ended
        pod.message = pod.message or "its container was OOMKilled"
        return
    if pod.stage != _STAGES[reason]:
        pod.message = ""
    pod.stage, pod.reason, pod.is_waiting = _STAGES[reason], reason, True


def _add_message(pod: PastedPod, sign: re.Match[str], message: str) -> None:
    event = squeezed(sign["event"] or "FailedScheduling")
    if sign["refused"] or sign["quota"] is not None:
        pod.stage, pod.reason, pod.message = PodStage.REFUSED, "Forbidden", message
    elif event in _SCALE_UPS:
        if pod.stage in (None, PodStage.UNSCHEDULABLE):
            pod.stage, pod.reason = PodStage.PENDING, "Pending"
            pod.age_s = _seconds(sign["ago"] or sign["seen"])
    elif event in _RECOVERIES:
        if pod.stage in (None, *_RECOVERIES[event]) and not pod.is_waiting:
            pod.stage, pod.reason, pod.message = PodStage.STARTING, event, ""
    else:
        stage = _EVENT_STAGES[event]
        if event in ("Failed", "BackOff") and re.search(r"(?i)pull|ImageName", message):
            stage = PodStage.NO_IMAGE
        if stage != pod.stage and not pod.is_waiting:
            # Kubernetes words the two back-offs in its events, and names them in a pod's status.
            back_off = "ImagePullBackOff" if stage == PodStage.NO_IMAGE else "CrashLoopBackOff"
            pod.stage, pod.message = stage, ""
            pod.reason = back_off if event == "BackOff" else event
        if stage != pod.stage:
            return
        if named := re.match(rf"Error: ({_WAITING_REASONS})", message):
            pod.reason = pod.reason if pod.is_waiting else named[1]
        elif event != "BackOff" or not pod.message:  # a back-off does not say what went wrong
            pod.message = message


def _add_row(pod: PastedPod, row: re.Match[str]) -> None:
    """A row is the pod's present state, and so overrules events, which may be old."""
    status = squeezed(row["status"])
    reason = status.removeprefix("Init:")
    stage = PodStage.STARTING if "/" in reason else _STAGES.get(reason, PodStage.ENDED)
    if status == "Running" and row["ready"] == row["all"]:
        stage = PodStage.READY
    pod.age_s = _seconds(row["age"])
    says_more = {PodStage.PENDING: PodStage.UNSCHEDULABLE, PodStage.STARTING: PodStage.FAILING}
    if pod.stage is None or pod.stage != says_more.get(stage) or status == "Running":
        pod.message = pod.message if pod.stage == stage else ""
        pod.stage, pod.reason = stage, status


def _seconds(age: str | None) -> int | None:
    terms = re.findall(r"(\d+)([ydhms])", age or "")
    return sum(int(count) * _SECONDS[unit] for count, unit in terms) if terms else None
