! Under `onesided run --share-heap`, neighbours map what `allocate` gives.
program heap
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none
    integer, allocatable, asynchronous :: cells(:)
    integer, pointer :: theirs(:)
    integer(MPI_ADDRESS_KIND) :: bytes
    integer :: rank, unit, i
    type(c_ptr) :: address
    type(MPI_Win) :: win

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    allocate (cells(10))
    cells = rank
    do i = 1, 12
        cells = [cells, cells]
    end do
    bytes = 4 * size(cells)
    call MPI_Win_create(cells, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
    call MPI_Win_fence(0, win)
    call MPI_Win_shared_query(win, 1 - rank, bytes, unit, address)
    if (.not. c_associated(address)) error stop 'the array is not mapped'
    call c_f_pointer(address, theirs, [size(cells)])
    if (any(theirs /= 1 - rank)) error stop 'the neighbour has other contents'
    call MPI_Win_free(win)
    deallocate (cells)
    call MPI_Finalize()
end program
