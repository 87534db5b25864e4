//! Reading a CUPTI result that a log gives only as a number. The signs then match its name.

use regex::bytes::Regex;

use super::scan::compiled;

/// The results from 1 up, without `CUPTI_ERROR_`.
const NAMES: [&str; 47] = [
    "INVALID_PARAMETER",
    "INVALID_DEVICE",
    "INVALID_CONTEXT",
    "INVALID_EVENT_DOMAIN_ID",
    "INVALID_EVENT_ID",
    "INVALID_EVENT_NAME",
    "INVALID_OPERATION",
    "OUT_OF_MEMORY",
    "HARDWARE",
    "PARAMETER_SIZE_NOT_SUFFICIENT",
    "API_NOT_IMPLEMENTED",
    "MAX_LIMIT_REACHED",
    "NOT_READY",
    "NOT_COMPATIBLE",
    "NOT_INITIALIZED",
    "INVALID_METRIC_ID",
    "INVALID_METRIC_NAME",
    "QUEUE_EMPTY",
    "INVALID_HANDLE",
    "INVALID_STREAM",
    "INVALID_KIND",
    "INVALID_EVENT_VALUE",
    "DISABLED",
    "INVALID_MODULE",
    "INVALID_METRIC_VALUE",
    "HARDWARE_BUSY",
    "NOT_SUPPORTED",
    "UM_PROFILING_NOT_SUPPORTED",
    "UM_PROFILING_NOT_SUPPORTED_ON_DEVICE",
    "UM_PROFILING_NOT_SUPPORTED_ON_NON_P2P_DEVICES",
    "UM_PROFILING_NOT_SUPPORTED_WITH_MPS",
    "CDP_TRACING_NOT_SUPPORTED",
    "VIRTUALIZED_DEVICE_NOT_SUPPORTED",
    "CUDA_COMPILER_NOT_COMPATIBLE",
    "INSUFFICIENT_PRIVILEGES",
    "OLD_PROFILER_API_INITIALIZED",
    "OPENACC_UNDEFINED_ROUTINE",
    "LEGACY_PROFILER_NOT_SUPPORTED",
    "MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED",
    "VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES",
    "CONFIDENTIAL_COMPUTING_NOT_SUPPORTED",
    "CMP_DEVICE_NOT_SUPPORTED",
    "MIG_DEVICE_NOT_SUPPORTED",
    "SLI_DEVICE_NOT_SUPPORTED",
    "WSL_DEVICE_NOT_SUPPORTED",
    "INVALID_CHIP_NAME",
    "HES_TRACE_NOT_SUPPORTED_ON_MPS",
];
const UNKNOWN: usize = 999;

/// The ways to give a result, written as the signs are. The only group is the number.
const WORDINGS: [&str; 5] = [
    // CUPTI error 35; cuptiSubscribe(&s) failed, status=39; CUPTI_ERROR_35
    r"cupti(?:.*?[\W_])??(?:error|err|(?:error|err|status|ret|return)?code|status)(?: (?:is|was|of|number|no))?[\W_]{1,4}<number>(?:$|[^\w.:%/-]|[.:](?:\D|$))",
    // cuptiSubscribe returned 15; CUptiResult(39). These words come before counts too, so no noun may follow.
    r"cupti(?:.*?[\W_])??(?:return(?:ed|s|.value)?|ret(?:val)?|rc|res(?:ult)?|gave|fail(?:ed|s|ure)(?: with)?)(?: (?:is|was))?\W{1,4}<number><end>",
    // Failed to initialize CUPTI: 39; error calling cuptiSubscribe (39)
    r"(?:fail(?:ed|ure)|unable|cannot|could not|error)(?: [a-z]+){1,4} cupti\w*(?:\(.*\))?(?: [a-z]+){0,2}\s*[:(=]\s*<number><end>",
    // cuptiSubscribe(&s) = 39
    r"\b(?-i:cupti[A-Z])\w+(?:\(.*\)\s*[:=]|\s*[-=]>|: )\s*<number><end>",
    // error 35 from cuptiSubscribe
    r"(?:^\W*|\b\w+\W+)(?:error code|error|status|code|result)\W{1,3}<number>\W+(?:(?:was|returned|from|in|by|at|on|while|when|during|calling|call|to|the|function|initiali[sz]ing) )*cupti",
];
/// A line that only gives a result, which is CUPTI's if the line before said that CUPTI failed.
const CONTINUATION: &str =
    r"<start>(?:(?:error|status|result|return) code|error|status|result|code)\W{1,3}<number>\W*$";
const FAILURE: &str = r"cupti.*(?:fail|\berror\b)|(?:fail|\berror\b|unable).*cupti";
const NUMBER: &str = r"(0x[0-9a-f]{1,8}|\d{1,3})";
const END: &str = r"(?:\s*$|\s*[^\w\s.:%/-]|[.:](?:\D|$)| (?:-|(?:in|at|on|from|for|while|when|during|after|and|but|instead)\b))";

/// Within a wording, text that makes the number something else: another program's result, a version,
/// a count, or a later statement about a CUPTI that works.
const OTHER_SUBJECT: &str = r"\b(?:exit\w*|http|errno|signal|success\w*|(?:os|cuda|nccl|nvml|cudnn|cublas|relative|absolute|mean|max).(?:(?:runtime|driver) )?(?:error|status|result))\b|\b(?-i:(?:cu|cuda|nccl|nvml)[A-Z]\w+)\W+(?:failed|returned)|Get(?:Version|Num\w+)\W+(?:returned\W+)?\d|cupti(?:-cu\d|/|\.so.*\s2\b| (?:is )?(?:loaded|enabled|initiali[sz]ed))";
/// How many of a line's mentions of CUPTI are tried, since the first may be in a path.
const TRIES: usize = 4;

pub struct CodeReader {
    wordings: Vec<Regex>,
    continuation: Regex,
    failure: Regex,
    other_subject: Regex,
}

impl CodeReader {
    pub fn new() -> Self {
        let wording = |pattern: &str| compiled(&pattern.replace("<number>", NUMBER).replace("<end>", END));
        Self {
            wordings: WORDINGS.into_iter().map(wording).collect(),
            continuation: wording(CONTINUATION),
            failure: compiled(FAILURE),
            other_subject: compiled(OTHER_SUBJECT),
        }
    }

    /// The name of the error that a line gives as a number, and the number's offset in the line.
    pub fn error_in(&self, line: &[u8], follows_failure: bool) -> Option<(String, usize)> {
        let mut wordings = self.wordings.iter().chain(follows_failure.then_some(&self.continuation));
        wordings.find_map(|wording| self.error_worded(wording, line))
    }

    pub fn reports_failure(&self, line: &[u8]) -> bool {
        self.failure.is_match(line)
    }

    fn error_worded(&self, wording: &Regex, line: &[u8]) -> Option<(String, usize)> {
        let mut from = 0;
        for _ in 0..TRIES {
            let found = wording.captures_at(line, from)?;
            let (whole, number) = (found.get(0)?, found.get(1)?);
            if !self.other_subject.is_match(whole.as_bytes()) {
                return Some((name_of(std::str::from_utf8(number.as_bytes()).ok()?)?, number.start()));
            }
            from = whole.start() + 1;
        }
        None
    }
}

fn name_of(number: &str) -> Option<String> {
    let code = match number.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => usize::from_str_radix(digits, 16).ok()?,
        None => number.parse().ok()?,
    };
    let name = if code == UNKNOWN { "UNKNOWN" } else { NAMES.get(code.checked_sub(1)?)? };
    Some(format!("CUPTI_ERROR_{name}"))
}
