// Lets XLA call a kernel that was built for the host. It follows the kernel's text.

#include <stdlib.h>

#include "xla/ffi/api/c_api.h"

extern "C" XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  auto* extension = frame->extension_start;
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Api_Version* version = &((XLA_FFI_Metadata_Extension*)extension)->metadata->api_version;
    version->major_version = XLA_FFI_API_MAJOR;
    version->minor_version = XLA_FFI_API_MINOR;
    return nullptr;
  }
  i64 inputs = frame->args.size;
  i64 count = inputs + frame->rets.size;
  void** pointers = (void**)malloc(count * sizeof(void*));
  XLA_FFI_Buffer* buffer = nullptr;
  for (i64 k = 0; k < count; k++) {
    buffer = (XLA_FFI_Buffer*)(k < inputs ? frame->args.args[k] : frame->rets.rets[k - inputs]);
    pointers[k] = buffer->data;
  }
  // The last result is the scratch memory, which has one row per block.
  char* shared = (char*)malloc(SHARED_BYTES + 1);
  for (i64 block = 0; block < buffer->dims[0]; block++) {
    // As on a GPU, shared memory does not start as zeros.
    memset(shared, 0xA5, SHARED_BYTES);
    fused(pointers, block, shared);
  }
  free(shared);
  free(pointers);
  return nullptr;
}
