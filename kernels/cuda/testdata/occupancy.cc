// NVIDIA's occupancy calculator as a filter. Each line of input is
//
//   major minor threads-per-SM shared-per-SM threads registers static-shared dynamic-shared
//
// and each line of output is the number of blocks that fit on one multiprocessor.
#include <cuda_occupancy.h>

#include <iostream>

int main() {
  cudaOccDeviceProp card;
  card.maxThreadsPerBlock = 1024;
  card.regsPerBlock = 65536;
  card.regsPerMultiprocessor = 65536;
  card.warpSize = 32;
  card.sharedMemPerBlock = 48 << 10;
  card.reservedSharedMemPerBlock = 1 << 10;
  card.numSms = 1;
  cudaOccFuncAttributes kernel;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.numBlockBarriers = 1;
  cudaOccDeviceState state;

  while (std::cin >> card.computeMajor >> card.computeMinor >> card.maxThreadsPerMultiprocessor >>
         card.sharedMemPerMultiprocessor >> kernel.maxThreadsPerBlock >> kernel.numRegs >>
         kernel.sharedSizeBytes >> kernel.maxDynamicSharedSizeBytes) {
    card.sharedMemPerBlockOptin = card.sharedMemPerMultiprocessor - card.reservedSharedMemPerBlock;
    cudaOccResult result;
    cudaOccError error = cudaOccMaxActiveBlocksPerMultiprocessor(
        &result, &card, &kernel, &state, kernel.maxThreadsPerBlock, kernel.maxDynamicSharedSizeBytes);
    if (error != CUDA_OCC_SUCCESS) {
      std::cerr << "the calculator fails with error " << error << "\n";
      return 1;
    }
    std::cout << result.activeBlocksPerMultiprocessor << "\n";
  }
}
