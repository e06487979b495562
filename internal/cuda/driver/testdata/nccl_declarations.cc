// Compiles only if the binding's nccl.h and the stand-in's calls.h agree with NVIDIA's nccl.h.
#include <nccl.h>

#include <cstddef>
#include <type_traits>

#include "../../emulator/nccl/calls.h"
#include "../nccl.h"

// We have int where NVIDIA has an enumeration of that size, and structs of our own, which are compared below.
template <class T, class Id, class Config>
struct Ours : std::conditional<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T> {};
template <class Id, class Config>
struct Ours<ncclUniqueId, Id, Config> : std::common_type<Id> {};
template <class Id, class Config>
struct Ours<ncclUniqueId*, Id, Config> : std::common_type<Id*> {};
template <class Id, class Config>
struct Ours<ncclConfig_t*, Id, Config> : std::common_type<Config*> {};
template <class Id, class Config>
struct Ours<ncclResult_t*, Id, Config> : std::common_type<int*> {};

template <class T, class Id, class Config>
using Plain = typename Ours<T, Id, Config>::type;

template <class Id, class Config, class Result, class... Params>
auto plain(Result (*)(Params...)) -> Plain<Result, Id, Config> (*)(Plain<Params, Id, Config>...);

#define CHECK_CALL(Id, Config, result, name, ...)                                            \
  static_assert(std::is_same_v<decltype(plain<Id, Config>(&name)), result (*)(__VA_ARGS__)>, \
                "type of " #name);
#define CHECK_BINDING(...) CHECK_CALL(NcclId, NcclConfig, __VA_ARGS__)
#define CHECK_STAND_IN(...) CHECK_CALL(stand_in::Id, stand_in::Config, __VA_ARGS__)
NCCL_CALLS(CHECK_BINDING)
STAND_IN_CALLS(CHECK_STAND_IN)

#define CHECK_VALUE(ours, theirs) static_assert(long{ours} == long{theirs}, #ours)
CHECK_VALUE(kNcclOldestVersion, NCCL_VERSION_CODE);
CHECK_VALUE(kNcclInProgress, ncclInProgress);
CHECK_VALUE(kNcclUint8, ncclUint8);
CHECK_VALUE(kNcclFloat32, ncclFloat32);
CHECK_VALUE(kNcclSum, ncclSum);
CHECK_VALUE(sizeof(NcclId), sizeof(ncclUniqueId));
CHECK_VALUE(sizeof(NcclConfig), sizeof(ncclConfig_t));

CHECK_VALUE(stand_in::kCudaError, ncclUnhandledCudaError);
CHECK_VALUE(stand_in::kSystemError, ncclSystemError);
CHECK_VALUE(stand_in::kInvalidArgument, ncclInvalidArgument);
CHECK_VALUE(stand_in::kInvalidUsage, ncclInvalidUsage);
CHECK_VALUE(stand_in::kRemoteError, ncclRemoteError);
CHECK_VALUE(stand_in::kInProgress, ncclInProgress);
CHECK_VALUE(stand_in::kUint8, ncclUint8);
CHECK_VALUE(stand_in::kFloat32, ncclFloat32);
CHECK_VALUE(stand_in::kSum, ncclSum);
CHECK_VALUE(sizeof(stand_in::Id), sizeof(ncclUniqueId));
CHECK_VALUE(offsetof(stand_in::Config, magic), offsetof(ncclConfig_t, magic));
CHECK_VALUE(offsetof(stand_in::Config, blocking), offsetof(ncclConfig_t, blocking));

constexpr NcclConfig kOurs = NCCL_NON_BLOCKING;
constexpr ncclConfig_t kDefaults = NCCL_CONFIG_INITIALIZER;

#define CHECK_OFFSET(field) CHECK_VALUE(offsetof(NcclConfig, field), offsetof(ncclConfig_t, field))
#define CHECK_DEFAULT(field) \
  CHECK_OFFSET(field);       \
  static_assert(kOurs.field == kDefaults.field, "default of " #field)
CHECK_OFFSET(blocking);
CHECK_DEFAULT(size);
CHECK_DEFAULT(magic);
CHECK_DEFAULT(version);
CHECK_DEFAULT(cgaClusterSize);
CHECK_DEFAULT(minCTAs);
CHECK_DEFAULT(maxCTAs);
CHECK_DEFAULT(netName);
CHECK_DEFAULT(splitShare);
