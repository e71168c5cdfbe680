/* Prints the forces on three atoms, from an exported energy: forces_c energy.pt2 */
#include <spotweld/c.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
  if (status == SPOTWELD_OK) return;
  fprintf(stderr, "%s\n", spotweld_error());
  exit(1);
}

int main(int count, char** words) {
  float positions[3][3] = {{0, 0, 0}, {2, 0, 0}, {0, 1, 0}};
  float energy, gradient[3][3];
  const spotweld_tensor input = {positions, SPOTWELD_F32, 2, {3, 3}};
  const spotweld_tensor outputs[] = {{&energy, SPOTWELD_F32, 0, {0}},
                                     {gradient, SPOTWELD_F32, 2, {3, 3}}};
  spotweld_model* model;
  check(spotweld_load(count > 1 ? words[1] : "energy.pt2", NULL, &model));
  check(spotweld_add_gradient(model, NULL, "positions"));
  check(spotweld_run(model, &input, 1, outputs, 2));
  spotweld_free(model);
  printf("energy %.3f, force on the first atom %.3f %.3f\n", energy, -gradient[0][0],
         -gradient[0][1]);
  return 0;
}
