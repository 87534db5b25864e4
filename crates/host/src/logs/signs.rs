//! What to look for in a line of a log. [`super::rules`] says what the signs add up to.
//!
//! Patterns ignore case and may match anywhere, so prefixes of ranks and times do not matter. A space
//! stands for any run of blanks, `<start>` for the start of a line or the end of such a prefix, and
//! `<dcgm>` for what comes before the digits of a DCGM status. A CUPTI result that is given as a number
//! is matched by its name. The first group that takes part in a match is the sign's value.

/// Text that names an error without being one: generic hints, addresses, and the end of a buffer.
pub const NOISE: &str = r"if you see\s*(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)?|CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, refer|https?://\S+|\(like DCGM\)|GetNextRecord.*?(MAX_LIMIT_REACHED(\W+12\b)?|\b12\b)|CUPTI_ERROR_QUEUE_EMPTY(\W+18\b)?";

pub const START: &str = r"(?:^|[\]|>)]:?|==|\d[:Z]|:\d\d(?:[.,]\d+)?\s)\s*";

pub const BEFORE_DCGM_CODE: &str =
    r"(?:dcgm|watches|EnableMetrics).*(?:returned|failed with|error|result|status|code)[\s:=(]+-";

macro_rules! signs {
    (seen { $($sign:ident $example:literal $pattern:literal,)* } inferred { $($inferred:ident $meaning:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Sign { $($sign,)* $($inferred,)* }

        pub const PATTERNS: &[(Sign, &str)] = &[$((Sign::$sign, $pattern)),*];

        impl Sign {
            /// In Markdown: text that it matches, or what it is inferred from.
            pub fn described(self) -> &'static str {
                match self {
                    $(Self::$sign => concat!("`", $example, "`"),)*
                    $(Self::$inferred => $meaning,)*
                }
            }
        }
    };
}

signs! {
    seen {
        // Errors.
        Denied "ERR_NVGPUCTRPERM"
            r"ERR_NVGPUCTRPERM|CUPTI_ERROR_INSUFFICIENT_PRIV|NVPA_STATUS_INSUFFICIENT_PRIV|not have permission to (?:access NVIDIA GPU|profile on the target)|(?:gpu.metrics|NVIDIA|Tesla|cupti).*insufficient privilege|insufficient privileges? to run libcupti",
        Restricted "RmProfilingAdminOnly: 1" r"RmProfilingAdminOnly\W+1\b",
        NeedsRoot "Insufficient privileges to launch app for profiling"
            r"insufficient privileges to launch app|launch app with root privileges",
        InvalidDevice "CUPTI_ERROR_INVALID_DEVICE" r"CUPTI_ERROR_INVALID_(?:DEVICE|CHIP_NAME)\b",
        DriverUnsupported "driver version (13.0) is not supported by this build"
            r"driver version \(?[\d.]*\)?\s*is not supported by this build|trace will be collected using libraries for driver",
        Incompatible "Cuda driver is not compatible"
            r"(?:cuda|nvidia|installed|the) driver is (?:not |in)compatible with (?:the )?(?:nsight|nvidia|profil|this (?:version|tool))|(?:cuda|nvidia) driver is (?:not |in)compatible|<start>(?:error: )?driver is not compatible|incompatible CUDA driver|driver version is insufficient for CUDA|(?:cudaError|CUDA_ERROR_)Insufficient_?Driver|NVIDIA driver on your system is too old|NVPA_STATUS_(?:INSUFFICIENT|UNSUPPORTED)_DRIVER|CUPTI_ERROR_CUDA_COMPILER_NOT_COMPATIBLE",
        StubLoaded "CUDA driver is a stub library"
            r"driver is a stub library|CUDA_ERROR_STUB_LIBRARY|cudaErrorStubLibrary|stub libcuda\S* (?:was|is) (?:found|loaded)",
        Mismatch "Driver/library version mismatch"
            r"driver/library version mismatch|SYSTEM_DRIVER_MISMATCH|unsupported display driver\s*/\s*cuda driver|COMPAT_NOT_SUPPORTED_ON_DEVICE|forward compatibility was attempted",
        LegacyProfiler "nvprof is not supported on devices with compute capability 8.0"
            r"(?:nvprof|profiling|profiler) is not supported on devices with compute capa|nvprof does(?:n.{1,3}t| not) support the underlying device|CUPTI_ERROR_LEGACY_PROFILER_NOT_SUPPORTED",
        DeviceUnsupported "Profiling is not supported on device 0"
            r"profiling is not supported on (?:device \d|this device|the device)|ERR_NVGPU\b|NVPA_STATUS_UNSUPPORTED_GPU|CUPTI_ERROR_CMP_DEVICE|skipping unsupported chip|==\s*profiling on this device is not supported",
        CuptiMissing "Could not load dynamic library 'libcupti.so.12'"
            r"(?:(?:could|can|did)\s*(?:not|n't)|unable to|failed to|error) (?:load|open|find|dlopen|locate|loading)\W+(?:(?:dynamic|shared|CUDA|the) )*(?:library\W+)?(?:\S*/)?(?:lib)?cupti(?:\.so|64|\W+(?:is it|lib)|\W*$)|libcupti\S*\s*(?:cannot open shared|=> not found|not found|no such file)|CUPTI could not be loaded|CUPTI library (?:was )?not found|no usable CUPTI",
        NotInitialized "CUPTI_ERROR_NOT_INITIALIZED" r"CUPTI_ERROR_NOT_INITIALIZED",
        WrongCupti "libcupti.so.12: undefined symbol"
            r"undefined symbol:? cupti|libcupti\S* (?:undefined symbol|version \S+ not found)|symbol cupti\w+,? version libcupti",
        CuptiUnknown "CUPTI_ERROR_UNKNOWN" r"CUPTI_ERROR_UNKNOWN",
        CuptiUnsupported "CUPTI_ERROR_NOT_SUPPORTED" r"CUPTI_ERROR_NOT_(?:SUPPORTED|COMPATIBLE)",
        CuptiFailed "CUPTI initialization failed" r"CUPTI initiali[sz]ation failed|CUDA injection initiali[sz]ation failed",
        Unknown "==ERROR== Unknown Error on device 0"
            r"==ERROR==.*unknown error|unknown error on device \d|failed to prepare kernel for profiling|internal profiling error|failed to initialize the profiler|==ERROR==.*(?:LibraryNotLoaded|LaunchFailed)",
        Subscribers "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"
            r"MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED|CUPTI_ERROR_MAX_LIMIT_REACHED|CUPTI_ERROR_OLD_PROFILER_API|cupti.*(?:multiple|another|existing|only one) (?:CUPTI )?subscriber|(?:multiple|another|existing|only one) CUPTI subscriber|cannot mix (?:global|subscriber).scope|(?:global|subscriber).scope activity APIs were previously used",
        Busy "a driver resource was unavailable"
            r"driver resource was unavailable|(?:^|[-:|(\]=])\s*already under profiling|CUPTI_ERROR_HARDWARE_BUSY|NVPA_STATUS_RESOURCE_UNAVAILABLE|(?:counter|profil|==ERROR==).*ResourceUnavailable",
        Lock "Failed to open/create lock file"
            r"failed to open/create lock file|InterprocessLockFailed|==(?:ERROR|WARNING)==.*\block file|(?:fail|denied|error|cannot|unable|waiting).*(?:nsight-compute-lock|nsight_compute/lock)|(?:nsight-compute-lock|nsight_compute/lock).*(?:denied|not permitted)",
        LaunchTimeout "The timeout expired."
            r"<start>(?:the timeout expired|failed to launch daemon)\W*$|agent launcher failed|cuInit (?:took|takes|needed)\D*(?:[6-9]|[1-9]\d+)(?:\.\d+)?\s*s(?:ec\w*)?\b",
        Timeout "Connection to the agent timed out"
            r"the timeout expired|failed to (?:launch|start) (?:the )?daemon|connect\w* to (?:the )?(?:agent|daemon).*time(?:d )?out",
        NoDriver "libcuda.so.1: cannot open shared object file"
            r"libcuda\.so[.\d]*\W+(?:cannot open shared|not found|cannot found)|(?:could not|failed to|unable to|cannot) (?:load|open|find)\W+(?:dynamic library\W+)?libcuda\.so|found no NVIDIA driver|couldn.{1,3}t communicate with the NVIDIA driver|NVIDIA driver (?:was not detected|is not loaded)|NVML.*driver not loaded|kernel driver does not appear to be running|nvidia-smi: (?:command )?not found|==ERROR==.*failed to (?:connect to|load) the CUDA driver",
        NoDevice "no CUDA-capable device is detected"
            r"CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice|no CUDA.capable device|no CUDA GPUs are available|\bcuInit\S*\W+(?:(?:failed|returned|with|error|code|gave)\W+)+100\b|\bCUDA error\W+(?:code\W+)?100\b|could not select device driver.*gpu|<start>no devices were found",
        DriverFault "GPU has fallen off the bus"
            r"GPU has fallen off the bus|unable to determine the device handle for GPU|\bGPU is lost\b|\bGPU requires reset|DCGM_ST_(?:GPU_IS_LOST|RESET_REQUIRED)|RmInitAdapter failed|cuInit\W+(?:\w+\W+){0,2}CUDA_ERROR_UNKNOWN",
        Empty "No CUDA events collected"
            r"no CUDA (?:events|kernels?|activity|data) (?:were |was )?(?:collected|captured|recorded)|does not contain (?:CUDA (?:kernel|trace|GPU)|GPU (?:kernel|trace)) data|collected 0 callback api events and 0 activity|CUDA profiling might have not been started correctly|no such table: CUPTI_ACTIVITY_KIND_KERNEL|zero CUDA events were collected|no GPU work was recorded",
        NoKernels "No kernels were profiled" r"no kernels were profiled",
        Unflushed "Not all CUDA events might have been collected"
            r"not all CUDA events might have been collected|some profiling data are not recorded",
        ForkError "Cannot re-initialize CUDA in forked subprocess" r"cannot re-?initiali[sz]e CUDA in forked",
        AppFailed "The application returned an error code (1)"
            r"application returned an error code|==\s*(?:error: )?application (?:returned non-zero|received signal)",
        NoProgram "Executable not found in current directory"
            r"executable not found in current directory|==ERROR==.*(?:does not exist or is not an executable|failed to launch the target|terminated before first instrumented)|==\s*error: application not found",
        Collective "==PROF== Profiling \"ncclDevKernel_AllReduce\"" r"==PROF== profiling\W+(?:void )?(?:nccl|nvshmem)",
        TmpFailed "Failed to create directory \"/tmp/nvidia/nsight_systems\""
            r"(?:fail\w* to|cannot|can't|unable to|could not) (?:create|write|open|make).*(?:/nvidia/nsight|/nsys-report|/tmp/nvidia\b)|(?:/nvidia/nsight|/nsys-report|/tmp/nvidia\b).*(?:permission denied|no space left|read-only file|quota exceeded)|(?:permission denied|no space left|read-only file).*(?:/nvidia/nsight|/nsys-report|/tmp/nvidia\b)",
        TmpTrouble "/tmp: No space left on device"
            r"(?:/tmp\b|TMPDIR|temp(?:orary)? (?:dir|folder|file|storage|output)).*(?:no space left|read-only file|permission denied|not writ|noexec|failed to map segment|quota exceeded|cannot be created)|(?:no space left|read-only file|permission denied|not enough (?:disk )?space).*(?:/tmp\b|TMPDIR|temporary)|(?:fail\w* to|cannot|unable to|could not) (?:create|write to) (?:a |the )?temp|temp_directory_path",
        NoSpace "No space left on device" r"no space left on device|disk quota exceeded",
        DeployFailed "Failed to deploy files"
            r"<start>failed to deploy\W*$|failed to deploy (?:files\.|files\s*$|\S+\.so\b|ncu\b|nsys\b|\S*(?:injection|TreeLauncher))",
        DeployTrouble "Failed to deploy" r"failed to deploy|deploy\w* failed",
        NoImporter "The importer binary and its dependencies were not found"
            r"importer binary and its dependencies were not found|unable to retrieve the importer version|QdstrmImporter\W+(?:command )?(?:not found|no such file)",
        UnknownCall "Unknown driver API function index: 673" r"unknown (?:driver|runtime) API function index",
        ImportFailed "Importer error status: Importation failed" r"importer error status\W+(?:importation failed|an unknown error)",
        NewerReport "Report was created in Nsight Systems version 2025.3"
            r"report was (?:created|generated) (?:in|with|by) (?:a newer version|(?:NVIDIA )?Nsight|(?:version\W+)?20\d\d\.\d+\.\d)|qdstrm version.*not supported|(?:nsys-rep|ncu-rep|qdrep).*newer version|newer than your current version.*nsight",
        NoSampling "perf_event_open syscall available: Fail"
            r"perf_event_open syscall available\W+fail|sampling (?:environment|trigger event available)\W+fail|CPU Profiling Environment.*: fail|(?:CPU IP/backtrace sampling|CPU context switch(?:es)? trac\w+) (?:is )?not supported|unable to collect CPU.*sampl|perf_event_open.*(?:denied|not permitted)",
        WslRefused "not supported on device 0 as it uses the Windows Subsystem for Linux"
            r"as it uses the Windows Subsystem|CUPTI_ERROR_WSL_DEVICE|(?:profiling|tracing) is not supported (?:on|in|under) WSL",
        VgpuRefused "CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED"
            r"CUPTI_ERROR_VIRTUALIZED_DEVICE|profil\w+.*not (?:supported|enabled).*\b(?:vGPU|virtual(?:ized)? (?:GPU|device))",
        MigRefused "CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED"
            r"CUPTI_ERROR_MIG_DEVICE|cannot lock GPU clock frequencies on MIG|(?:profil\w+|metrics).*not supported.*\bMIG\b",
        MpsRefused "Profiling is not supported with MPS"
            r"CUPTI_ERROR_\w+_MPS\b|profil\w+.*not supported.*\b(?:MPS|multi-process serv)",
        ModeRefused "CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED"
            r"CUPTI_ERROR_(?:CONFIDENTIAL_COMPUTING|SLI_DEVICE)",
        IoctlBlocked "nvproxy: unknown control command" r"nvproxy: (?:unknown|handler is undefined|unsupported)",
        ProjectName "invalid project name \"cuTile\""
            r#"invalid project name\W+\S+\s+must (?:consist|contain)|invalid project name\W+\w*(?-i:[A-Z])|<start>invalid project name\W*$|is not a valid project name: it must"#,
        NoServices "(root) Additional property app is not allowed"
            r"\(root\) additional propert|(?:compose|validating)\S*(?: \S+)?\.ya?ml:\s+additional propert\w+.*not allowed|\bno service selected|empty compose file|\(root\) services is required|invalid top-level property",
        NoVolume "external volume \"shared\" not found"
            r"external volume \S+ not found|volume \S+ declared as external, but could not be found|refers to undefined volume",

        MiningGpu "CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED" r"CUPTI_ERROR_CMP_DEVICE|ERR_NVCMPGPU",
        CuptiMemory "CUPTI_ERROR_OUT_OF_MEMORY" r"CUPTI_ERROR_OUT_OF_MEMORY",
        CuptiError "CUPTI_ERROR_INVALID_KIND" r"(?-i:CUPTI_ERROR_[A-Z]{2})",
        NoReport "No reports were generated" r"no reports? (?:were|was) generated",
        CudaUnavailable "Is CUDA available: False"
            r"\bCUDA available\W+false|cuda\.is_available\(\)\W+(?:(?:is|returns|returned) )?false|GPU models and configuration\W+no CUDA",

        // Errors of PyTorch's profiler, and of the servers and frameworks that have one like it.
        InitThread "External init callback must run in same thread as registerClient"
            r"external init callback must run in (?:the )?same thread",
        OtherThread "Can't disable Kineto profiler when it's not running in this thread"
            r"profiler when it.{1,3}s not running (?:in|on) this thread|profiler is not enabled in main thread|TLS of the profiler was not propagated",
        NotRunning "Can't disable Kineto profiler when it's not running"
            r"can.{1,3}t disable (?:Kineto )?profiler when it.{1,3}s not running|expected profiler state set|profiler must be initialized before st(?:art|opp)ing",
        NotStarted "Profiling is not in progress. Call /start_profile first."
            r"profiling is not in progress|profiler was not started|Error: no profile started|no profiler is running",
        AlreadyRunning "Profiler is already enabled on this thread"
            r"profiler is already enabled|(?:profiler|annotation) context manager is not reentrant|profiling is already in progress|profile has already been started|another profil(?:er is running|(?:er|ing) session (?:is )?active)|already an active Python tracer|ProfilerStateBase already has a registered callback|ActivityProfiler already busy|ignored request - (?:profiler busy|another profile request)",
        BufferLimit "Exceeded max GPU buffer count (33 >= 33) - terminating tracing"
            r"exceeded max GPU buffer count|(?:CollectTrace|warmup) stopped by CUPTI|CUPTI stopped early\W+(?:1|true)\b|device profiling activity collection was stopped early",
        NoKineto "CUPTI tracing is not available, falling back to legacy CUDA profiling"
            r"CUPTI tracing is not available|falling back to legacy CUDA profiling|Kineto is not available|events supported only with Kineto|legacy CUDA profiling requires use_cpu|NVTX profiler - PyTorch was compiled without CUDA|NVTX functions not installed|(?:built|compiled) without (?:CUPTI|Kineto)",
        CpuOnlyProfile "CUDA is not available, disabling CUDA profiling"
            r"CUDA is not available, disabling CUDA profiling|profiler (?:state set to|was requested to be enabled with) CUDA.*CUDA (?:is )?not available",
        CpuBuild "torch 2.4.1+cpu" r"torch(?: version)?\W+\d[\w.]*\+cpu\b|CUDA used to build PyTorch\W+none|torch not compiled with CUDA",
        StackTracer "Python replay stack is empty"
            r"python replay stack is empty|INTERNAL ASSERT FAILED at\W+\S*profiler_python\.cpp|failed to return python tracer lock",
        ProfilerAssert "INTERNAL ASSERT FAILED at \"torch/csrc/profiler/collection.cpp\""
            r"INTERNAL ASSERT FAILED at\W+\S*(?:csrc.profiler\W|profiler_kineto)|Kineto has not maintained address stability|passed to kineto by the PyTorch profiler, but is not present",
        Undecodable "UnicodeDecodeError" r"UnicodeDecodeError\b",
        Crash "Segmentation fault" r"segmentation fault|\bSIGSEGV\b|segfault encountered",
        Unassociated "Failed to recover relationship between all profiler and kineto events"
            r"failed to recover relationship between all profiler and kineto events",
        NoResults "Profiler didn't finish running"
            r"profiler didn.{1,3}t finish running|profiler (?:and kineto_results )?must be initialized (?:before (?:export|gett|access)ing|for memory)|Error: expected profiling results",
        AlreadySaved "Trace is already saved." r"\btrace is already saved",
        BadOptions "export_stacks() requires with_stack=True"
            r"export_stacks\(\) requires with_stack|=True required for memory profiling|invalid profiler schedule arguments|incorrect schedule: \w+ followed by|no activities specified for the profiler|no valid profiler activities found",
        NothingInWindow "No Valid Trace Events (CPU/GPU) found"
            r"no valid trace events \(CPU/GPU\) found|not starting tracing - (?:insufficient time|start timestamp)",
        TraceUnwritten "output_json.cpp:1] Failed to open 'out/trace.json'"
            r"output_json\.cpp\W+\d+\W+failed to (?:open|rename|write)|failed to open '\S+\.pt\.trace\.json",
        ServerDisabled "Profiling is not enabled. Please set --profiler-config"
            r#"(?:Error|method failed): profil(?:er|ing) is not enabled(?:\.|\s*$)|profiling is not enabled\W+please set --profiler-config|/st(?:art|op)_profile(?: HTTP/[\d.]+)?\W+404\b"#,
        Stopping "Stopping profiler..." r"stopping profiler|\bin stop_profile\b",
        Stopped "Profiler stopped." r"profiler stopped|profiling done",
        CallTimeout "TimeoutError" r"\bTimeoutError\b|watchdog timeout|RPC call to \w+ timed out",

        // Errors of trace viewers.
        ViewerJson "Failure parsing JSON: unable to parse string"
            r"failure parsing JSON: (?:unable to parse|unsupported JSON|encountered fatal|illegal JSON)|json_(?:parser|tokenizer)_failure|failed to parse profile data.*(?:line \d+ column|codec can)",
        BadJson "JSONDecodeError: Expecting ',' delimiter"
            r"JSONDecodeError: (?:invalid (?:\\+escape|control)|expecting \W+ delimiter)|SyntaxError: .*JSON at position|failure parsing JSON",
        TraceFile "trace.json" r"trace\w*\.json|perfetto|chrome://tracing|TraceEventImporter|export_chrome_trace|torch_tb_profiler|\bhta[/.]|HolisticTraceAnalysis",
        ViewerMemory "trace processor ran out of memory" r"trace processor ran out of memory",
        WasmMemory "Cannot enlarge memory" r"cannot enlarge memory|RuntimeError: memory access out of bounds",

        // Errors of DCGM.
        DcgmNotRoot "Host engine is running as non-root"
            r"host engine is running as non.root|DCGM_ST_REQUIRES_ROOT|DCGMError_RequiresRoot|<dcgm>29\b",
        DcgmUnprivileged "dcgm-exporter doesn't have sufficient privileges" r"dcgm-exporter doesn.{1,3}t have sufficient privileges",
        DcgmInUse "could not be completed because the affected resource is in use"
            r"because the affected resource is in use|DCGM_ST_IN_USE|DCGMError_InUse|<dcgm>34\b",
        DcgmLibraryError "The third-party Profiling module returned an unrecoverable error"
            r"third-party profiling module returned an|DCGM_ST_PROFILING_LIBRARY_ERROR|DCGMError_ProfilingLibraryError|<dcgm>37\b",
        DcgmNoModule "a module of DCGM that is not currently loaded"
            r"module of DCGM that is not currently loaded|DCGM_ST_MODULE_NOT_LOADED|DCGMError_ModuleNotLoaded|DcgmModuleProfiling failed to initialize|\|\s*profiling\s*\|\s*failed to load|<dcgm>33\b",
        DcgmUnsupported "Profiling is not supported for this group of GPUs or GPU"
            r"profiling is not supported for this group of GPUs|GPU is not supported by DCGM|DCGM_ST_PROFILING_NOT_SUPPORTED|DCGMError_ProfilingNotSupported|<dcgm>36\b",
        DcgmMultiPass "The requested profiling metrics cannot be collected in a single pass"
            r"profiling metrics cannot be collected in a single pass|DCGM_ST_PROFILING_MULTI_PASS|DCGMError_ProfilingMultiPass|<dcgm>38\b",
        DcgmUnreachable "Host engine connection invalid/disconnected"
            r"host engine connection invalid|unable to connect to (?:the )?host engine|error connecting to nv-hostengine|DCGM_ST_CONNECTION_NOT_VALID|DCGMError_ConnectionNotValid|<dcgm>21\b",
        DcgmMissing "libdcgm.so.4: cannot open shared object file"
            r"libdcgm\.so[.\d]*\W+(?:cannot open shared|(?:library )?(?:was )?not found)|DCGM library could not be found|DCGM_ST_(?:LIBRARY_NOT_FOUND|VER_MISMATCH)|DCGMError_(?:LibraryNotFound|VerMismatch)",
        ApiMismatch "API version mismatch" r"API version mismatch",
        NoNvml "Failed to initialize NVML" r"failed to initiali[sz]e NVML|NVML doesn.{1,3}t exist on this system",

        OwnVerdict "warning: the disk is full [disk-full]" r"\b(?:warning|error): .* \[([a-z]+(?:-[a-z]+)+)\]\s*$",

        // Signs of health.
        Kernels "CUDA GPU Kernel Summary" r"\*\* CUDA (?:GPU )?Kernel (?:Summary|Statistics)|CUDA Kernel Statistics:|<start>CUDA GPU Kernel Summary|\bCUDA_KERNEL\s|GPU activities:|Self CUDA time total|collected \d+ callback api events and [1-9]",
        Replayed "100% - 9 passes" r"100%\W*\d+ pass",
        CuptiRan "cuptiProfilerBeginSession" r"\bcupti(?:Range)?Profiler[a-z]+|\bcuptiEventGroup",
        CuptiOpened "Successfully opened dynamic library libcupti" r"successfully opened (?:dynamic|CUDA) library libcupti",

        // The tool, and how it was run.
        Nsys "nsys profile" r"\bnsys\b|nsight.systems|no CUDA events collected|is not supported by this build|not all CUDA events",
        Ncu "==PROF==" r"==PROF==|\bncu\s+(?:-|\./|python)|nsight.compute|nv-nsight-cu",
        Nvprof "nvprof" r"\bnvprof\b|\bnvvp\b",
        Profiler "a CUDA profiler" r"cupti|nsight|\bnsys\b|\bncu\b|nvprof|==PROF==|warplight|CUDA profiler|\.qdstrm|nvbit",
        Cupti "CUPTI" r"cupti",
        ProfilerFrame "in _parse_kineto_results" r"parse_kineto_results|torch.(?:profiler|autograd).profiler\.py\W+line",
        KinetoFrame "libkineto::" r"libkineto::|torch::profiler::impl::",
        DcgmNamed "DCGM" r"dcgm|nv-hostengine|NVML doesn.{1,3}t exist on this system",
        CaptureRange "--capture-range=cudaProfilerApi"
            r"(?:--capture-range[=\s]+|\s-c )(?:nvtx|cudaProfilerApi)|--nvtx-capture\b|\bnsys\b.*\s(?:--delay[=\s]|-y )",
        NvtxCapture "--capture-range=nvtx" r"(?:--capture-range[=\s]+|\s-c )nvtx|--nvtx-capture\b",
        ProfileFromStartOff "--profile-from-start off" r"--profile-from-start[=\s]+(?:off|no|0)\b",
        Client "nsys profile docker exec"
            r"\b(?:nsys (?:profile|launch)|ncu|nvprof)\s(?:[^|;&#]*[\s/])?(?:(?:docker|podman)(?:.compose)? (?:exec|run|up)|(?:apptainer|singularity) (?:exec|run)|sbatch|srun|qsub|bsub|kubectl|ray job|ssh|systemctl|env -i)\s?\b",
        Fork "multiprocessing" r"\bmultiprocessing\b|\bos\.fork|\bfork(?:ed|\(\))|(?:start|multiproc).method\W+fork\b|ProcessPoolExecutor|ForkPoolWorker",
        Killed "SIGKILL" r"\bSIGKILL\b|(?:by|with|received) signal:? 9\b|(?:<start>|\d )Killed\b|\bos\._exit|oom.kill|exit code:? (?:137|-9)\b|\bkill -9|DUE TO TIME LIMIT",
        GraphLaunch "cudaGraphLaunch" r"\bcu(?:da)?GraphLaunch",
        PlainLaunch "cudaLaunchKernel" r"\bcu(?:da)?LaunchKernel",
        OnlyGraphs "only cudaGraphLaunch" r"\bonly\b.*cudaGraphLaunch|cudaGraphLaunch.*\b(?:no|without|missing) (?:\w+ )?kernels|cuda-graph-trace[=\s]+graph",
        GraphNodes "--cuda-graph-trace=node" r"cuda-graph-trace[=\s]+node",
        Injected "CUDA_INJECTION64_PATH=/opt/tool.so" r"CUDA_INJECTION64_PATH\s*[=:]\s*\W?/|compute-sanitizer",
        Stubs "LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs" r"(/[\w./+-]*/stubs)\b",
        Hidden "CUDA_VISIBLE_DEVICES=\"\"" r#"CUDA_VISIBLE_DEVICES(?:=|: | is set to )(?:""|''|-1|an empty|\s|$)"#,
        LockPath "/tmp/nsight-compute-lock" r"(/[\w./+-]*(?:nsight-compute-lock|nsight_compute/lock(?:\.[\w-]+)?))",

        // The place.
        Namespace "--fakeroot"
            r"--fakeroot\b|\brootless\b|--userns\b|userns-remap|root-mapped namespace|\bunshare -\w*U|(?:^|\$)\s*podman run|(?:apptainer|singularity) (?:exec|run|shell)(?: --\S+)* -f\b|\benroot start",
        CapAdded "--cap-add SYS_ADMIN" r"cap.add\W+(?:CAP_)?(?:(SYS_ADMIN|PERFMON)|ALL)|--privileged\b|add-caps\W+CAP_",
        NotRoot "docker run --user 1000" r#"\b(?:docker|podman)\b.*\s(?:--user|-u)[=\s]+["']?(?:[1-9$`]|[a-qs-z])|runAsUser: [1-9]|^\s*user: ["']?[1-9$]"#,
        Docker "docker run" r"\bdocker (?:run|exec|compose)\b|docker: error",
        Podman "podman run" r"\bpodman (?:run|exec)\b",
        Apptainer "apptainer exec" r"\b(?:apptainer|singularity)(?:>| (?:exec|run|shell))",
        Kubernetes "kubectl exec" r"\bkubectl\b|securityContext",
        WithoutGpus "docker run image" r"\b(?:docker|podman) run\b|\b(?:apptainer|singularity) (?:exec|run|shell)|use the NVIDIA Container Toolkit to start",
        WithGpus "--gpus all" r"--gpus\b|--nv\b|--nvccli|--runtime[=\s]nvidia|nvidia\.com/gpu",
        Rented "RunPod" r"\brunpod\b|\bvast\.ai\b|\bkaggle\b",
        Wsl "WSL2" r"\bWSL2?\b|/dev/dxg|microsoft-standard|Windows Subsystem for Linux",
        Jetson "Jetson" r"\bjetson\b|\btegra\b|nv_tegra_release|\bjetpack \d|\bOrin\b|\(nvgpu\)",
        Gvisor "gVisor" r"\bgvisor\b|\brunsc\b|\bnvproxy\b",
        Mig "MIG 1g.10gb" r"\bMIG \dg\.\d+gb|\bMIG-[0-9a-f]{8}|\bMIG mode\W+(?:current\W+)?enabled",
        Mps "nvidia-cuda-mps-control" r"nvidia-cuda-mps|CUDA_MPS_PIPE_DIRECTORY",
        Vgpu "GRID A100-20C" r"\bGRID [A-Z]\d\w*-\w+|\b(?-i:[AHLTV]\d{1,3}[A-Z]?-\d{1,2}[QC])\b|virtualization mode\W+vgpu|\bvGPU\b",
        Dcgm "nv-hostengine" r"nv-hostengine|dcgm-exporter|\bdcgmi\b|nvidia-dcgm",
        PersistenceOn "Persistence Mode : Enabled" r"persistence.mode\W+(?:is )?(?:enabled|on)\b|\|\s+\d+ (?:NVIDIA|Tesla|Quadro)[^|]* On\s*\|",
        PersistenceOff "Persistence Mode : Disabled" r"persistence.mode\W+(?:is )?(?:disabled|off)\b|\|\s+\d+ (?:NVIDIA|Tesla|Quadro)[^|]* Off\s*\|",
        Ptrace "SYS_PTRACE" r"SYS_PTRACE",

        // Versions.
        NsysVersion "Nsight Systems version 2024.2.3" r"(?:nsight.systems|nsys)(?:.cli)?\W+(?:version\W+)?(20\d\d\.\d+)",
        NcuVersion "nsight-compute/2024.1.1" r"(?:nsight.compute|\bncu)\W+(?:version\W+)?(20\d\d\.\d+)|version (20\d\d\.\d+)\.\d+\.\d+ \(build",
        CuptiVersion "nvidia-cuda-cupti-cu12==12.5.82"
            r"cuda.cupti(?:.cu\d+)?[=\s-]+(1\d\.\d+)|\bCUPTI (?:version\W+)?(1\d\.\d+)|libcupti\.so\.(1\d\.\d+)|libcupti\.so\.(13)\b|libraries for driver version (1\d\.\d+)",
        TorchCuda "2.4.1+cu124" r"\d\+cu(1\d\d)\b",
        WantedCupti "libcupti.so.12" r"libcupti\.so\.(1\d)\b",
        AncientCupti "libcupti.so.10.1" r"libcupti\.so\.(?:[789]|10)\b",
        DriverCuda "CUDA Version: 13.0" r"NVIDIA-SMI.*CUDA Version\s*: (1\d\.\d+)|<start>(?-i:CUDA Version)\s*: (1\d\.\d+)|CUDA driver version \((1\d\.\d+)",
        DriverRelease "Driver Version: 580.82" r"(?:driver(?: version)?|NVIDIA-SMI|kernel module(?: for \w+)?)\W+([3-9]\d\d)\.\d\d",
        GpuModel "NVIDIA GB10"
            r"\b(?-i:(GB10|DGX Spark|G?B[123]00|V100S?|P100|Blackwell)|RTX\s*(50[5-9]0)|GTX\s*(10[678]0)|Tesla (P40?)|(?:Jetson|AGX|NVIDIA) (Thor))\b",
        GpuCapability "compute capability 7.0" r"compute\s*capability\W+(\d+\.\d)(?:\s*$|[,;)]|\s+[^ao\s])",
        Ampere "NVIDIA A100" r"\b(?-i:[AH][128]00|A[1346]0|A10G|L40?S?|RTX\s*(?:[345]0[5-9]0|A\d000))\b",
    }
    inferred {
        Stuck "an NCCL kernel whose replay never ends",
        StillMissing "a libcupti that fails to load, and none that loads",
        StillStopping "a server's profiler that never finishes stopping",
        OlderThanGpu "a tool older than the GPU",
        OlderThanDriver "a tool older than the driver",
        NewerThanDriver "a tool newer than the driver",
        UpToDate "a tool as new as the driver",
        RetiredGpu "a Pascal or Volta GPU",
        Dropped "a Pascal or Volta GPU and a CUDA 13 tool",
        NoGpuRows "an empty trace, such as `No CUDA events collected`",
        Trouble "an empty trace or an error with several causes",
    }
}
