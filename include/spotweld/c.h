/* Spotweld's C interface, for loading and running a model. docs/deployment.md is its manual.

   A function that can fail returns a status, and leaves a message for spotweld_error. Once a model
   is compiled, any number of threads may use it at once. */
#ifndef SPOTWELD_C_H
#define SPOTWELD_C_H
#include <stdint.h>

#if !defined(_WIN32)
#define SPOTWELD_C_API __attribute__((visibility("default")))
#elif defined(SPOTWELD_BUILDING_LIBRARY)
#define SPOTWELD_C_API __declspec(dllexport)
#else
#define SPOTWELD_C_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum {
  SPOTWELD_OK = 0,
  SPOTWELD_ERROR_INDEX = 1,       /* An index in the data is out of range. */
  SPOTWELD_ERROR_INVALID = 2,     /* A bad file, name, tensor or pointer, or bad data. */
  SPOTWELD_ERROR_UNSUPPORTED = 3, /* The model needs what Spotweld lacks. */
  SPOTWELD_ERROR_RESOURCES = 4,   /* The system has no more memory or threads. */
  SPOTWELD_ERROR_INTERNAL = 5     /* Spotweld's bug. */
};

enum {
  SPOTWELD_BOOL, /* One byte, which is 0 or 1. */
  SPOTWELD_U8,
  SPOTWELD_I8,
  SPOTWELD_I16,
  SPOTWELD_I32,
  SPOTWELD_I64,
  SPOTWELD_F16,
  SPOTWELD_BF16,
  SPOTWELD_F32,
  SPOTWELD_F64
};

enum { SPOTWELD_MAX_RANK = 8 };

/* Your memory, which is contiguous and in row-major order. */
typedef struct spotweld_tensor {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t sizes[SPOTWELD_MAX_RANK];
} spotweld_tensor;

typedef struct spotweld_model spotweld_model;

/* The message of the calling thread's latest failure. It is valid until its next one. */
SPOTWELD_C_API const char* spotweld_error(void);

/* Reads a .pt2 file, whose path is in UTF-8. `options` is NULL, or words with spaces between them,
   such as "winograd quantize=int8". On failure, `*model` is NULL. */
SPOTWELD_C_API int spotweld_load(const char* path, const char* options, spotweld_model** model);
/* Takes NULL too. */
SPOTWELD_C_API void spotweld_free(spotweld_model* model);

/* Adds an output, named "grad." and then `by`: the gradient of the sum of `output`, by an input or
   a weight. NULL stands for the first output. Call it before the model is compiled. */
SPOTWELD_C_API int spotweld_add_gradient(spotweld_model* model, const char* output, const char* by);

/* Makes the machine code. With 0 threads, it has one for each core. The first call that needs the
   code does this if you have not. */
SPOTWELD_C_API int spotweld_compile(spotweld_model* model, int threads);

/* A name lasts as long as the model. It is NULL if there is no such number. */
SPOTWELD_C_API int spotweld_input_count(const spotweld_model* model);
SPOTWELD_C_API int spotweld_output_count(const spotweld_model* model);
SPOTWELD_C_API int spotweld_weight_count(const spotweld_model* model);
SPOTWELD_C_API const char* spotweld_input_name(const spotweld_model* model, int number);
SPOTWELD_C_API const char* spotweld_output_name(const spotweld_model* model, int number);
SPOTWELD_C_API const char* spotweld_weight_name(const spotweld_model* model, int number);

/* Each fills in dtypes and sizes, and leaves `data` alone. An input gets those of the example that
   the model was exported with. The outputs get those that they must have for these inputs. */
SPOTWELD_C_API int spotweld_describe_input(const spotweld_model* model, int number,
                                           spotweld_tensor* input);
SPOTWELD_C_API int spotweld_describe_outputs(spotweld_model* model, const spotweld_tensor* inputs,
                                             int input_count, spotweld_tensor* outputs,
                                             int output_count);

/* If it fails, no input and no weight has changed. */
SPOTWELD_C_API int spotweld_run(spotweld_model* model, const spotweld_tensor* inputs,
                                int input_count, const spotweld_tensor* outputs, int output_count);

/* Points `weight` at the model's own memory, which you may only read. It is valid until that weight
   is set, or the model is compiled or freed. */
SPOTWELD_C_API int spotweld_get_weight(const spotweld_model* model, const char* name,
                                       spotweld_tensor* weight);
/* Copies a tensor of the weight's dtype and sizes. */
SPOTWELD_C_API int spotweld_set_weight(spotweld_model* model, const char* name,
                                       const spotweld_tensor* contents);

#ifdef __cplusplus
}
#endif
#endif
