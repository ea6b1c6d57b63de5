! One-sided calls through `use mpi_f08`, with attributes and handlers in Fortran.
module callbacks
  use mpi_f08
  implicit none
  integer :: raised = 0
  integer(MPI_ADDRESS_KIND) :: deleted = 0
contains
  subroutine check(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (.not. condition) error stop what
  end subroutine

  subroutine on_error(win, code)
    type(MPI_Win) :: win
    integer :: code
    if (win /= MPI_WIN_NULL) raised = code
  end subroutine

  subroutine on_delete(win, key, value, state, ierror)
    type(MPI_Win) :: win
    integer :: key, ierror
    integer(MPI_ADDRESS_KIND) :: value, state
    if (win /= MPI_WIN_NULL .and. key /= MPI_KEYVAL_INVALID) deleted = value + state
    ierror = MPI_SUCCESS
  end subroutine
end module

program bindings
  use, intrinsic :: iso_c_binding
  use callbacks
  implicit none
  type(MPI_Win) :: win
  type(MPI_Errhandler) :: handler
  type(c_ptr) :: base
  integer :: rank, ranks, key, ierror
  integer(MPI_ADDRESS_KIND) :: value
  integer, pointer, volatile :: cell
  logical :: found

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)

  call MPI_Win_allocate(4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
  call c_f_pointer(base, cell)
  call MPI_Win_fence(0, win)
  call MPI_Put(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), 0_MPI_ADDRESS_KIND, 1, MPI_INTEGER, win)
  call MPI_Win_fence(MPI_MODE_NOSUCCEED, win)
  call check(cell == mod(rank + ranks - 1, ranks), 'the put')

  call MPI_Win_create_errhandler(on_error, handler)
  call MPI_Win_set_errhandler(win, handler)
  call MPI_Errhandler_free(handler)
  call MPI_Win_unlock(0, win, ierror)
  call check(ierror == MPI_ERR_RMA_SYNC .and. raised == ierror, 'the error handler')

  call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_delete, key, 100_MPI_ADDRESS_KIND)
  call MPI_Win_set_attr(win, key, 23_MPI_ADDRESS_KIND)
  call MPI_Win_get_attr(win, key, value, found)
  call check(found .and. value == 23, 'the attribute')
  call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found)
  call check(found .and. value == 4, 'the unit attribute')
  call MPI_Win_free_keyval(key)
  call MPI_Win_free(win)
  call check(deleted == 123, 'the delete callback')
  call MPI_Finalize()
end program
