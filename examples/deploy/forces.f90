! Prints the forces on three atoms, from an exported energy: forces_fortran energy.pt2
!
! Fortran's arrays are in column-major order, so positions(3, n) is PyTorch's [n, 3].

module spotweld
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int32_t), parameter :: spotweld_i64 = 5, spotweld_f32 = 8, spotweld_f64 = 9

  type, bind(c) :: spotweld_tensor
    type(c_ptr) :: data
    integer(c_int32_t) :: dtype, rank
    integer(c_int64_t) :: sizes(8) = 0
  end type

  interface
    integer(c_int) function spotweld_load(path, options, model) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*), options(*)
      type(c_ptr), intent(out) :: model
    end function

    integer(c_int) function spotweld_add_gradient(model, output, by) bind(c)
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: output(*), by(*)
    end function

    integer(c_int) function spotweld_run(model, inputs, input_count, outputs, output_count) bind(c)
      import
      type(c_ptr), value :: model
      type(spotweld_tensor), intent(in) :: inputs(*), outputs(*)
      integer(c_int), value :: input_count, output_count
    end function

    subroutine spotweld_free(model) bind(c)
      import
      type(c_ptr), value :: model
    end subroutine

    type(c_ptr) function spotweld_error() bind(c)
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  subroutine check(status)
    use, intrinsic :: iso_fortran_env, only: error_unit
    integer(c_int), intent(in) :: status
    character(kind=c_char), pointer :: message(:)
    if (status == 0) return
    call c_f_pointer(spotweld_error(), message, [strlen(spotweld_error())])
    write (error_unit, '(*(a))') message
    stop 1
  end subroutine
end module

program forces
  use spotweld
  implicit none
  real(c_float), target :: positions(3, 3), energy, gradient(3, 3)
  type(spotweld_tensor) :: inputs(1), outputs(2)
  type(c_ptr) :: model
  character(4096) :: path = 'energy.pt2'

  if (command_argument_count() > 0) call get_command_argument(1, path)
  positions = reshape([0, 0, 0, 2, 0, 0, 0, 1, 0], [3, 3])
  inputs(1) = spotweld_tensor(c_loc(positions), spotweld_f32, 2, [3, 3, 0, 0, 0, 0, 0, 0])
  outputs(1) = spotweld_tensor(c_loc(energy), spotweld_f32, 0)
  outputs(2) = spotweld_tensor(c_loc(gradient), spotweld_f32, 2, inputs(1)%sizes)

  call check(spotweld_load(trim(path)//c_null_char, c_null_char, model))
  call check(spotweld_add_gradient(model, 'output'//c_null_char, 'positions'//c_null_char))
  call check(spotweld_run(model, inputs, 1, outputs, 2))
  call spotweld_free(model)
  print '(a, f0.3, a, 2(1x, f0.3))', 'energy ', energy, ', force on the first atom', -gradient(1:2, 1)
end program
