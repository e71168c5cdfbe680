/* Says whether a point lies in the unit circle, with the object file of docs/deployment.md. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(int count, char** words) {
  if (count != 3) return fprintf(stderr, "usage: classify X Y\n"), 2;
  const float point[MODEL_INPUT_COUNT] = {strtof(words[1], NULL), strtof(words[2], NULL)};
  float score[MODEL_OUTPUT_COUNT];
  void* workspace = malloc(model_workspace_bytes());
  const int status = model_run(point, score, workspace, NULL);
  if (status == SPOTWELD_SUCCESS) puts(score[0] > 0 ? "inside" : "outside");
  free(workspace);
  return status;
}
